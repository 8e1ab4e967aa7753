"""Faults that random and odd programs brought to light, each with its right value."""

import ml_dtypes
import numpy as np
import pytest
from support import assert_close, compile_text, run

from relay2py import RelayError

from .routes import lint

ANY, THREE = "Tensor[(?), float32]", "Tensor[(3), float32]"
X3, X5 = (np.arange(1, n + 1, dtype="float32") for n in (3, 5))
levels = pytest.mark.parametrize("level", [0, 2])


def test_a_closure_made_in_a_loop_passes_ruff(tmp_path):
    module = compile_text("""
        def @wrap(%i: int32, %f: fn() -> int32) -> int32 {
          if (%i == 0) { %f() } else { @wrap(%i - 1, fn () { %f() * 10 + %i }) }
        }
        def @main() { @wrap(3, fn () { 0 }) }""")
    assert module.main().numpy() == 321
    (tmp_path / "case.py").write_text(module.__source__)
    assert not lint(tmp_path)


NARROWINGS = {
    "parameter": f"""
        def @call(%f: fn({ANY}) -> {ANY}, %x: {ANY}) {{ %f(%x) }}
        def @main(%x: {ANY}) {{ @call(fn (%y: {THREE}) {{ negative(%y) }}, %x) }}""",
    "result": f"""
        def @call(%f: fn({ANY}) -> {THREE}, %x: {ANY}) {{ negative(%f(%x)) }}
        def @main(%x: {ANY}) {{ @call(fn (%y: {ANY}) {{ %y }}, %x) }}""",
    "list": f"""
        def @first(%items: List[{THREE}]) {{ negative(@hd(%items)) }}
        def @main(%x: {ANY}) {{ @first(Cons(%x, Nil)) }}""",
    "reference": f"""
        def @put(%r: Ref[{ANY}], %x: {ANY}) {{ ref_write(%r, %x) }}
        def @get(%r: Ref[{THREE}], %x: {ANY}) {{ let %u = @put(%r, %x); negative(ref_read(%r)) }}
        def @main(%x: {ANY}) {{ @get(ref(zeros(shape=[3], dtype="float32")), %x) }}""",
}


@pytest.mark.parametrize("where", NARROWINGS)
def test_an_unknown_extent_inside_another_type_is_checked(where):
    module = compile_text(NARROWINGS[where])
    assert_close(module.main(X3).numpy(), -X3)
    with pytest.raises(RelayError, match=r"is used as Tensor\[\(3\), float32\], where \w+ = 5"):
        module.main(X5)


@levels
def test_arithmetic_on_a_shape_wraps(level):
    body = 'let %s = shape_of(%x, dtype="int32") * 2000000000; (%s / 7, %s * %s * %s * %s)'
    wrapped = np.array([3 * 2_000_000_000 - 2**32], "int32")
    assert_close(run(body, level, dynamic=True, x=X3), (wrapped // 7, wrapped**4))


@levels
def test_a_branch_that_cannot_fit_raises_only_if_it_runs(level):
    body = """
        let %n = shape_of(%x, dtype="int32") - 5;
        if (%taken) { dyn.zeros(%n, dtype="float32") } else { dyn.ones(0 - %n, dtype="float32") }"""
    assert_close(run(body, level, x=X3, taken=False), np.ones(2, "float32"))
    with pytest.raises(RelayError, match=r"error\[run\].*cannot be negative, as -2 is"):
        run(body, level, x=X3, taken=True)


def test_a_workspace_that_does_not_fit_in_memory_is_an_error():
    body = """
        fn (%y: Tensor[(?), float32], Primitive=1) {
          max(cumsum(expand_dims(%y, axis=1) * %y, axis=0))
        }(%x)"""
    assert run(body, 1, dynamic=True, x=X3) == (1 + 2 + 3) * 3
    with pytest.raises(RelayError, match="not enough memory"):
        run(body, 1, dynamic=True, x=np.zeros(2**24, "float32"))  # A petabyte.


def test_an_attribute_that_overflows_an_index_is_an_error():
    with pytest.raises(RelayError, match="cannot compile"):
        run(f"nn.pad(%x, 0f, pad_width=[[{2**63 - 1}, 3]])", dynamic=True, x=X3)


def test_a_global_that_cannot_fit_raises_only_if_it_is_called():
    module = compile_text(f"""
        def @trim(%x: {THREE}) {{ dyn.zeros(shape_of(%x, dtype="int32") - 5, dtype="float32") }}
        def @main(%x: {THREE}, %taken: bool) {{ if (%taken) {{ @trim(%x) }} else {{ %x }} }}""")
    assert_close(module.main(X3, False).numpy(), X3)
    with pytest.raises(RelayError, match="cannot be negative"):
        module.main(X3, True)


def test_deep_branches_in_a_loop_pass_ruff(tmp_path):
    chain = "".join(f"if (%i == {n}) {{ %total + %i }} else {{ " for n in range(2, 12))
    module = compile_text(f"""
        def @main(%i: int32, %total: int32) -> int32 {{
          if (%i == 0) {{ %total }} else {{
            let %next = {chain} %total * 10 {"}" * 10};
            @main(%i - 1, %next)
          }}
        }}""")
    assert module.main(3, 0).numpy() == (3 + 2) * 10
    (tmp_path / "case.py").write_text(module.__source__)
    assert not lint(tmp_path)


@levels
def test_bfloat16_is_rounded_between_fused_operators(level):
    x, y = np.array([256, 1.5], ml_dtypes.bfloat16), np.array([65536, 2], ml_dtypes.bfloat16)
    z = np.array([257, 3], "float32")
    body = '(%x + %y - %y, cast(cast(%z, dtype="bfloat16"), dtype="int32"))'
    difference, integers = run(body, level, x=x, y=y, z=z)
    assert (difference.tolist(), integers.tolist()) == ([0, 1.5], [256, 3])
