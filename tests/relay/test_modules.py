"""Modules, inference, binding and text through the builder."""

import numpy as np
import pytest
import tvm
from support import assert_close, random

import relay2py
from relay2py import RelayError, relay
from relay2py.ir.structure import structurally_equal
from relay2py.relay.testing import run_infer_type

X, W = random(2, 3), random(4, 3)
TEXT = "def @main(%x: Tensor[(2, 3), float32], %w) { nn.dense(%x, %w, units=4) }"


def dense_layer():
    return relay.nn.dense(relay.var("x", shape=(2, 3)), relay.var("w"), units=4)


def test_untyped_weights_get_their_shapes():
    x = relay.var("x", shape=(relay.Any(), 3, 8, 8))
    y = relay.nn.conv2d(x, relay.var("w"), channels=5, kernel_size=3, strides=2, padding=1)
    y = relay.nn.batch_norm(y, *map(relay.var, ["gamma", "beta", "mean", "variance"]))[0]
    main = relay.transform.InferType()(relay.IRModule.from_expr(y))["main"]
    shapes = {param.name_hint: param.checked_type.shape for param in main.params}
    assert list(shapes) == ["x", "w", "gamma", "beta", "mean", "variance"]
    assert (shapes["w"], shapes["mean"]) == ((5, 3, 3, 3), (5,))
    assert main.ret_type == main.body.checked_type == relay.TensorType((relay.Any(), 5, 4, 4))
    assert main.checked_type.ret_type == main.ret_type
    assert run_infer_type(y).tuple_value.args[0].attrs.strides == (2, 2)


def test_a_type_error_quotes_the_script():
    x = relay.var("x", shape=(2, 3))
    wrong = relay.add(x, relay.const(np.zeros(5)))
    with pytest.raises(RelayError, match=r"test_modules.py:\d+.*add.*\n.*wrong = relay.add"):
        relay2py.compile(relay.exp(wrong))


def test_free_and_bound_variables():
    x, y, z = map(relay.var, "xyz")
    expr = relay.Let(z, y + relay.exp(x), z * y)
    assert relay.analysis.free_vars(expr) == [y, x]
    assert relay.analysis.bound_vars(expr) == [z]
    with pytest.raises(RelayError, match="%y is used outside its scope"):
        relay.Function([x], expr).to_ir()


def test_bind_params_by_name_and_the_params_file():
    params = relay.load_param_dict(relay.save_param_dict({"w": tvm.runtime.tensor(W)}))
    main = relay.IRModule.from_expr(dense_layer())["main"]
    bound = relay.build_module.bind_params_by_name(main, params)
    assert [param.name_hint for param in bound.params] == ["x"] and len(main.params) == 2
    assert_close(relay2py.compile(bound).main(X).numpy(), X @ W.T)
    with pytest.raises(RelayError, match="%x must be"):
        relay.build_module.bind_params_by_name(main, {"x": W})


def test_bind_gives_a_function_the_variables_that_come_free():
    x, y = relay.var("x", shape=(2, 3)), relay.var("y", shape=(2, 3))
    bound = relay.bind(relay.Function([x], x * x), {x: y + y})
    assert bound.params == [y]
    assert_close(relay2py.run_as_python(bound)(X).numpy(), 4 * X * X)


@pytest.mark.parametrize("read", [relay.fromtext, relay2py.parse])
def test_executor(read):
    executor = relay.create_executor("graph", read(TEXT), tvm.cpu(), "llvm", {"w": W})
    assert_close(executor.evaluate()(x=X).numpy(), X @ W.T)


def test_a_parsed_function_can_be_extended():
    mod = relay.fromtext(TEXT)
    main = mod["main"]
    assert main.params[1].type_annotation.concrete_shape == (4, 3)
    mod["main"] = relay.Function(main.params, relay.nn.relu(main.body)).with_attr("tag", 1)
    assert mod["main"].attrs["tag"] == 1
    assert_close(relay2py.compile(mod).main(X, W).numpy(), np.maximum(X @ W.T, 0))


def test_effects_keep_their_order_through_a_parsed_function():
    text = "let %r = ref(1); (ref_read(%r), (let %u = ref_write(%r, 2); ref_read(%r)))"
    values = relay2py.run_as_python(relay.parse_expr(text))
    assert [value.numpy() for value in values] == [1, 2]


def test_text_reads_back():
    mod = relay.IRModule.from_expr(dense_layer() + relay.const(random(4)))
    parsed = relay2py.parse(mod.astext())
    assert structurally_equal(parsed, mod.to_ir())
    assert "#[metadata]" in parsed.astext() and "#[metadata]" not in str(parsed)
    assert "nn.dense(%x, %w, units=4)" in str(mod)


def test_scope_builder():
    mod, total = relay.IRModule(), relay.GlobalVar("total")
    n, scope = relay.var("n", "int32"), relay.ScopeBuilder()
    with scope.if_scope(n <= 0):
        scope.ret(0)
    with scope.else_scope():
        scope.ret(n + scope.let("rest", total(n - 1)))
    mod[total] = relay.Function([n], scope.get(), relay.scalar_type("int32"))
    assert relay2py.compile(mod).total(10).numpy() == 55
    with pytest.raises(RelayError, match="must follow"), relay.ScopeBuilder().else_scope():
        pass


def test_while_loop():
    state = [relay.var("i", "int32"), relay.var("power", "int32")]
    loop = relay.loops.while_loop(lambda i, _: i < 5, state, lambda i, power: (i + 1, power * 3))
    assert relay2py.run_as_python(loop(0, 1))[1].numpy() == 3**5


def test_a_long_chain():
    x = y = relay.var("x", shape=(2,))
    for _ in range(5_000):
        y = -y
    bound = relay.bind(y, {x: relay.var("z", shape=(2,))})
    assert len(bound.to_ir().functions["main"].body.bindings) == 5_000
    assert run_infer_type(bound).checked_type == x.checked_type
