"""What passes and tools read from the operator table."""

import numpy as np
import pytest
from support import random, type_text
from tvm import te

import relay2py
from relay2py import ir
from relay2py.check import check
from relay2py.ops import OPS, kit
from relay2py.ops.table import cost_of, run_rule


@pytest.mark.parametrize(
    ("call", "a", "b", "operations"),
    [
        ("nn.dense(%a, %b)", (3, 5), (7, 5), 2 * 3 * 7 * 5),
        ("nn.matmul(%a, %b, transpose_a=True)", (5, 3), (5, 7), 2 * 3 * 7 * 5),
        ("nn.batch_matmul(%a, %b)", (2, 3, 5), (2, 5, 7), 2 * 2 * 3 * 7 * 5),
        ("nn.conv2d(%a, %b, groups=2)", (1, 4, 6, 6), (8, 2, 3, 3), 2 * 4 * 4 * 8 * 2 * 9),
        ('nn.conv1d(%a, %b, data_layout="NWC")', (2, 6, 4), (8, 4, 3), 2 * 2 * 4 * 8 * 4 * 3),
        ("nn.conv2d_transpose(%a, %b)", (1, 4, 6, 6), (4, 8, 3, 3), 2 * 6 * 6 * 4 * 8 * 9),
        ("nn.max_pool2d(%a, pool_size=[3, 3])", (1, 4, 6, 6), (), 4 * 4 * 4 * 9),
        ("add(%a, %b)", (3, 1), (5,), 15),
        ("sum(%a)", (3, 5), (), 15),
        ("transpose(%a)", (3, 5), (), 0),
    ],
)
def test_cost(call, a, b, operations):
    text = f"def @main(%a: {type_text(random(*a))}, %b: {type_text(random(*b))}) {{ {call} }}"
    (binding,) = check(relay2py.parse(text)).functions["main"].body.bindings
    assert cost_of(binding.value, binding.var.type) == operations


def test_a_synonym_has_the_inputs_and_attributes_of_its_operator():
    pairs = [(op, OPS[op.synonym_of]) for op in OPS.values() if op.synonym_of]
    assert pairs
    assert [a.name for a, b in pairs if (a.inputs, a.attributes) != (b.inputs, b.attributes)] == []


@pytest.mark.parametrize("name", [name for name, op in OPS.items() if op.noop_if_same_type])
def test_a_noop_returns_its_input(name):
    x = random(2, 3)
    offered = {"dtype": "float32", "shape": x.shape, "newshape": x.shape}
    attrs = {key: value for key, value in offered.items() if key in OPS[name].attributes}
    param, result = ir.Var("x", ir.Constant(x).type), ir.Var("")
    body = ir.Block((ir.Binding(result, ir.Call(name, (param,), attrs)),), result)
    module = relay2py.compile(ir.Module({"main": ir.Function((param,), body)}), opt_level=0)
    np.testing.assert_array_equal(module.main(x).numpy(), x)


@pytest.mark.parametrize(
    "name", ["exp", "erf", "tanh", "log", "sigmoid", "nn.softmax", "nn.log_softmax"]
)
def test_fast_math_alone_decides_between_libm_and_polynomials(name):
    def calls_libm(fast_math):
        x = te.placeholder((kit.index(8),), "float32")
        args, attrs = (ir.TensorType((8,), "float32"), x), OPS[name].with_defaults({})
        result = run_rule(OPS[name].compute, args, attrs, fast_math=fast_math)
        return "call_pure_extern" in str(te.create_prim_func([x, result]))

    assert (calls_libm(False), calls_libm(True)) == (True, False)
