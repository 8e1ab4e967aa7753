"""Folding scales into weights, and the channels-last layout."""

import numpy as np
import pytest
from sliding import convolve, windows
from support import assert_close, random, run, type_text

import relay2py
from relay2py import driver, ir

X, W = random(2, 4, 5, 7), random(6, 4, 3, 3)
Y = convolve(X, W, padding=(1, 1, 1, 1))
CONV = "%y = nn.conv2d(%x, %w, padding=[1, 1, 1, 1]);\n"


def calls(body, bound=("w",), **inputs):
    """The operator calls that are left before fusion."""
    params = ", ".join(f"%{name}: {type_text(value)}" for name, value in inputs.items())
    module = relay2py.parse(f"def @main({params}) {{\n{body}\n}}")
    checked = driver.read(module, {name: inputs[name] for name in bound}, driver.Options())
    bindings = driver.lower(checked, "refold").functions["main"].body.bindings
    return [binding.value for binding in bindings if isinstance(binding.value, ir.Call)]


def ops(*args, **options):
    return [call.op for call in calls(*args, **options)]


def test_bias_and_batch_norm_become_one_add():
    vectors = {name: random(6, seed=seed) for seed, name in enumerate(("b", "g", "beta", "m"))}
    vectors["v"] = 1 + random(6) ** 2
    body = CONV + "%n = nn.batch_norm(nn.bias_add(%y, %b), %g, %beta, %m, %v);\n%n.0"
    arguments = {"bound": ("w", *vectors), "x": X, "w": W, **vectors}
    conv, add, transpose = calls(body, **arguments)
    assert (conv.op, add.op, transpose.op) == ("nn.conv2d", "add", "transpose")
    assert conv.args[1].name == "w"
    b, g, beta, m, v = (vector[:, None, None] for vector in vectors.values())
    assert_close(run(body, **arguments), (Y + b - m) / np.sqrt(v + np.float32(1e-5)) * g + beta)


def test_a_depthwise_weight_with_a_multiplier_axis_is_scaled():
    w, s = random(3, 3, 4, 2), random(8, 1, 1)
    body = 'nn.conv2d(%x, %w, groups=4, channels=8, kernel_size=[3, 3], kernel_layout="HWOI") * %s'
    assert "multiply" not in ops(body, ("w", "s"), x=X, w=w, s=s)
    expected = convolve(X, w.transpose(2, 3, 0, 1).reshape(8, 1, 3, 3), groups=4) * s
    assert_close(run(body, bound=("w", "s"), x=X, w=w, s=s), expected)


def test_a_dense_layer_is_shifted_and_divided():
    inputs = {"x": random(3, 5), "w": random(4, 5), "m": random(4), "s": random(4, seed=1)}
    body, (x, w, m, s) = "(nn.dense(%x, %w) - %m) / %s", inputs.values()
    assert ops(body, ("w", "m", "s"), **inputs) == ["nn.dense", "add"]
    assert_close(run(body, bound=("w", "m", "s"), **inputs), (x @ w.T - m) / s)


@pytest.mark.parametrize(
    ("result", "scale"),
    [
        ("%y * %s", random(7)),
        ("%y * %s", random(3, 1, 6, 1, 1)),
        ("%y * %s", np.full((6, 1, 1), np.inf, "float32")),
        ("(%y * %s, %y)", random(6, 1, 1)),
    ],
)
def test_other_scales_stay(result, scale):
    assert "multiply" in ops(CONV + result, ("w", "s"), x=X, w=W, s=scale)


def softmax(y):
    return np.exp(y) / np.exp(y).sum(1, keepdims=True)


BETWEEN = {
    "%y * sigmoid(nn.global_avg_pool2d(%y))": Y / (1 + np.exp(-Y.mean((2, 3), keepdims=True))),
    "%y - mean(%y, axis=[0, 1], exclude=True, keepdims=True)": Y - Y.mean((2, 3), keepdims=True),
    "nn.max_pool2d(%y, pool_size=[2, 3])": windows(Y, (2, 3)).max((-2, -1)),
    "%s = split(%y, indices_or_sections=[2], axis=1);\nconcatenate((%s.1, %s.0), axis=-3)": np.roll(
        Y, -2, 1
    ),
    "strided_slice(%y, begin=[0, 0, 1], end=[2, 6, 4], strides=[1])": Y[:, :, 1:4],
    "nn.pad(%y, 0f, pad_width=[[0, 0], [0, 0], [1, 0], [0, 2]])": np.pad(
        Y, [(0, 0), (0, 0), (1, 0), (0, 2)]
    ),
    "nn.upsampling(%y, scale_h=2f, scale_w=1f)": Y.repeat(2, 2),
    "nn.softmax(%y, axis=1)": softmax(Y),
}


@pytest.mark.parametrize("between", BETWEEN)
def test_no_transposes_lie_between_convolutions(between):
    *steps, value = between.split("\n")
    body = CONV + "".join(steps) + f"nn.conv2d({value}, %v)"
    arguments = {"bound": ("w", "v"), "x": X, "w": W, "v": random(3, 6, 1, 1)}
    found = ops(body, **arguments)
    assert (found.count("transpose"), found[-1]) == (1, "transpose")
    assert_close(run(body, **arguments), convolve(BETWEEN[between], arguments["v"]))


@pytest.mark.parametrize(
    ("result", "expected", "transposes"),
    [
        ("nn.batch_flatten(nn.global_max_pool2d(%y))", Y.max((2, 3)), 0),
        ("transpose(%y, axes=[0, 2, 3, 1])", Y.transpose(0, 2, 3, 1), 0),
        ("argmax(%y, axis=[1])", Y.argmax(1).astype("int32"), 0),
        ("sum(%y, axis=[2])", Y.sum(2), 1),
        ("argmax(%y, axis=[1, 2])", Y.reshape(2, 30, 7).argmax(1).astype("int32"), 1),
        ("nn.batch_flatten(%y)", Y.reshape(2, -1), 1),
    ],
)
def test_results_keep_the_layout_of_the_source(result, expected, transposes):
    assert ops(CONV + result, x=X, w=W).count("transpose") == transposes
    assert_close(run(CONV + result, bound=("w",), x=X, w=W), expected)


def test_operands_of_lower_rank_and_symbolic_sizes():
    row, plane = random(7), random(6, 5, 1)
    body = CONV + "%y * %row + %plane"
    actual = run(body, dynamic=("x",), bound=("w",), x=X, w=W, row=row, plane=plane)
    assert_close(actual, Y * row + plane)


def test_a_program_with_no_convolution_is_left_alone():
    body = "nn.max_pool2d(nn.relu(transpose(%x, axes=[0, 3, 1, 2])), pool_size=[2, 2])"
    assert ops(body, (), x=X) == ["transpose", "nn.relu", "nn.max_pool2d"]
