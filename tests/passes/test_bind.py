from dataclasses import replace

import numpy as np
import pytest

from relay2py import RelayError, RelayWarning, ir, parse
from relay2py.ir.structure import structurally_equal
from relay2py.passes.absent import random_tensor, random_value
from relay2py.passes.bind import bind_params
from relay2py.weights import params_to_bytes, read_weights

ONE, TWO = np.array(1, "float32"), np.array(2, "float32")
MODEL = parse("""def @main(%x: Tensor[(2), float32], %v_param_1: float32, %w) {
  add(multiply(%x, %v_param_1), %w) }""")
C0, C1 = (f"meta[relay.Constant][{index}] /* ty=float32 */" for index in (0, 1))
ABSENT = parse(f"def @main(%x) {{ add(add(%x, {C1}), {C0}) }}")


def assert_binds(module, params, expected, **options):
    bound, warnings = bind_params(module, params, **options)
    assert structurally_equal(bound, parse(expected))
    assert warnings == []


BOUND = "def @main(%x: Tensor[(2), float32]) { add(multiply(%x, 1f), 2f) }"


def test_tensors_bind_by_name_or_by_the_name_that_tvm_prints():
    assert_binds(MODEL, {"_param_1": ONE, "w": TWO}, BOUND)
    assert_binds(MODEL, {"a": ONE, "b": TWO}, BOUND, bind={"%v_param_1": "a", "w": "b"})
    assert_binds(replace(MODEL, params={"_param_1": ONE, "w": ONE}), {"w": TWO}, BOUND)


def test_extra_tensors_get_a_note():
    with pytest.warns(RelayWarning, match="note: 1 tensor .* not used: steps"):
        assert_binds(MODEL, {"v_param_1": ONE, "w": TWO, "steps": np.array("text")}, BOUND)


@pytest.mark.parametrize(
    ("params", "bind", "message"),
    [
        ({"x": np.ones(3, "float32")}, {}, r"%x must be Tensor\[\(2\).* x is Tensor\[\(3\)"),
        ({"_param_1": np.array(1.0)}, {}, "%v_param_1 must be float32.* _param_1 is float64"),
        ({"p0": ONE}, {}, r"(?s)bind nothing.*p0.*%x.*--bind v_param_1=p0"),
        ({"w": ONE}, {"y": "w"}, "no parameter y"),
        ({"w": ONE}, {"x": "q"}, "no tensor q"),
    ],
)
def test_faults_name_the_tensors(params, bind, message):
    with pytest.raises(RelayError, match=message):
        bind_params(MODEL, params, bind=bind)


def test_an_empty_file_is_an_error_but_an_empty_mapping_is_not(tmp_path):
    (tmp_path / "w.params").write_bytes(params_to_bytes({}))
    with pytest.raises(RelayError, match="bind nothing"):
        bind_params(MODEL, read_weights(tmp_path / "w.params"))
    assert structurally_equal(bind_params(MODEL, {})[0], MODEL)


def test_renamed_weights_are_proposed_and_stay_inputs():
    module = parse("def @main(%b: float32, %a: float32) { subtract(exp(%a), %b) }")
    module = replace(module, params={"p10": TWO, "p2": ONE})
    with pytest.warns(RelayWarning, match="--bind a=p2 --bind b=p10"):
        assert structurally_equal(bind_params(module, None)[0], module)
    assert_binds(
        module, None, "def @main() { subtract(exp(1f), 2f) }", bind={"a": "p2", "b": "p10"}
    )


def test_an_entry_that_calls_itself_keeps_its_meaning():
    expected = """def @main(%x) { @main_unbound(%x, 1f) }
    def @main_unbound(%x, %w) { @main_unbound(%w, %x) }"""
    assert_binds(parse("def @main(%x, %w) { @main(%w, %x) }"), {"w": ONE}, expected)


def test_absent_constants_are_counted_and_the_recipe_is_given():
    with pytest.raises(
        RelayError, match=r"(?s)2 constants.*meta\[relay.Constant\]\[0\].*save_json"
    ):
        bind_params(ABSENT, None)


def test_absent_constants_bind_by_their_spelling():
    params = {"meta[relay.Constant][0]": ONE, "meta[relay.Constant][1]": TWO}
    assert_binds(ABSENT, params, "def @main(%x) { add(add(%x, 2f), 1f) }")


def test_absent_constants_as_inputs_reach_the_globals_that_need_them():
    text = f"""def @shift(%x) {{ add(%x, {C1}) }}
    def @apply(%f, %x) {{ %f(%x) }}
    def @main() {{ @apply(@shift, @shift({C0})) }}"""
    expected = """def @shift(%x, %c1: float32) { add(%x, %c1) }
    def @apply(%f, %x) { %f(%x) }
    def @main(%c0: float32, %c1: float32) {
      let %shift = fn (%x) { @shift(%x, %c1) }; @apply(%shift, @shift(%c0, %c1)) }"""
    assert_binds(parse(text), None, expected, missing_constants="inputs")


def test_random_constants_follow_the_seed_and_warn():
    with pytest.warns(RelayWarning, match="random"):
        filled = [bind_params(ABSENT, None, missing_constants="random", seed=s) for s in (0, 0, 1)]
    (first, (warning,)), (again, _), (other, _) = filled
    assert structurally_equal(first, again) and not structurally_equal(first, other)
    assert "2 constants" in warning


def test_a_constant_with_no_type_cannot_be_filled():
    module = parse("def @main(%x) { add(%x, meta[relay.Constant][3]) }")
    with pytest.raises(RelayError, match=r"no `ty=` comment.*meta\[relay.Constant\]\[3\]"):
        bind_params(module, None, missing_constants="random")


@pytest.mark.parametrize("dtype", ir.DTYPES)
def test_random_values_are_small_and_never_negative(dtype):
    rng = np.random.default_rng(0)
    types = [ir.TensorType(shape, dtype) for shape in [(ir.ANY, 64), (), (8, 9, 3, 3), (2, 0, 2)]]
    arrays = random_value(ir.TupleType(tuple(types)), rng)
    assert [a.shape for a in arrays] == [(1, 64), (), (8, 9, 3, 3), (2, 0, 2)]
    assert {a.dtype.name for a in arrays} == {dtype}
    values = np.concatenate([a.ravel().astype(float) for a in arrays])
    assert ((values > 0) & (values < 1)).all() if dtype in ir.FLOATS else set(values) == {0, 1}


def test_a_deep_stack_of_random_layers_keeps_its_scale():
    rng, value = np.random.default_rng(0), np.ones(64, "float32")
    for _ in range(300):
        value = random_tensor(ir.TensorType((64, 64), "float32"), rng) @ value
    assert 0.1 < value.mean() < 10
