"""Branches, loops, recurrent layers and local functions."""

import numpy as np
import pytest
from onnx_models import assert_matches, floats, model_of, results_of

import relay2py


@pytest.mark.parametrize("flag", [False, True])
def test_branches_may_differ_in_their_extents(flag):
    nodes = """
        b = If(c) <then_branch = a () => (t) { t = Concat<axis=0>(x, x) },
                   else_branch = b () => (e) { e = Neg(x) }>
        y = Relu(b)
    """
    module = assert_matches(nodes, {"x": floats(2, 3), "c": np.array([flag])}, fixed=True)
    assert "    if " in module.__source__


@pytest.mark.parametrize(("count", "limit"), [(70, 99), (70, 5), (1, 9)])
def test_a_loop_grows_its_state_and_stacks_its_rows(count, limit):
    nodes = """
        y, rows = Loop(count, go, x)
        <body = b (int64 i, bool c, float[n] s) => (more, longer, row) {
            more = Less(i, limit)
            f = Cast<to=1>(i)
            row = Mul(x, f)
            longer = Concat<axis=0>(s, row)
        }>
    """
    inputs = {"x": floats(3), "count": np.array(count), "limit": np.array(limit)}
    module = assert_matches(nodes, inputs, {"go": True}, outputs="y, rows")
    assert "while True:" in module.__source__


def test_a_scan_runs_backwards_along_any_axis():
    nodes = """
        y, rows = Scan(s, x) <num_scan_inputs=1, scan_input_axes=[1], scan_input_directions=[1],
                              scan_output_axes=[1], scan_output_directions=[1],
            body = b (float[n] t, float[n] r) => (sum, row) { sum = Add(t, r) row = Tanh(sum) }>
    """
    assert_matches(nodes, {"s": floats(3), "x": floats(3, 5)}, outputs="y, rows")


def test_each_turn_draws_other_random_numbers():
    nodes = """
        y = Loop(count, "") <body = b (int64 i, bool c) => (more, row) {
            more = Identity(c) row = RandomUniform<shape=[4], seed=2.0>()
        }>
    """
    inputs = {"count": np.array(3)}
    (rows,) = results_of(relay2py.compile(model_of(nodes, inputs)), inputs)
    assert len(np.unique(rows)) == 12


@pytest.mark.parametrize(
    ("op", "gates", "attributes", "more"),
    [
        ("RNN", 1, ', activations=["LeakyRelu", "Softsign"], activation_alpha=[0.2]', ""),
        ("GRU", 3, "", ""),
        ("GRU", 3, ", linear_before_reset=1, clip=0.8", ""),
        ("LSTM", 4, "", ", h, p"),
        ("LSTM", 4, ", input_forget=1", ""),
    ],
)
def test_recurrent_layers_respect_each_length(op, gates, attributes, more):
    outputs = "y, last, cell" if op == "LSTM" else "y, last"
    layer = f'{op}<hidden_size=4, direction="bidirectional"{attributes}>'
    nodes = f"{outputs} = {layer}(x, w, r, b, n, h{more})"
    inputs = {"x": floats(35, 3, 5), "n": np.array([35, 2, 0], "int32"), "h": floats(2, 3, 4)}
    shapes = {"w": (2, gates * 4, 5), "r": (2, gates * 4, 4), "b": (2, gates * 8), "p": (2, 12)}
    weights = {name: floats(*shape) / 3 for name, shape in shapes.items()}
    assert_matches(nodes, inputs, weights, outputs=outputs, fixed=not more)


def test_local_functions_pass_their_attributes_on():
    functions = """
        <domain: "local", opset_import: ["": 21, "local": 1]>
        Twice <slope> (a) => (c) { b = local.Once<rate: float = @slope>(a) c = local.Once(b) }
        <domain: "local", opset_import: ["": 21]>
        Once <rate: float = 0.25> (a) => (b) { b = LeakyRelu<alpha: float = @rate>(a) }
    """
    inputs = {"x": floats(9)}
    model = model_of("y = local.Twice<slope=0.5>(x)", inputs, functions=functions)
    (found,) = results_of(relay2py.compile(model), inputs)
    np.testing.assert_array_equal(found, np.maximum(inputs["x"], inputs["x"] / 8))
