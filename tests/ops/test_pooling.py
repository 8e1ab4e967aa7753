"""Pooling and its gradients, against NumPy."""

import math

import numpy as np
import pytest
from support import assert_close, random, run

from relay2py import RelayError


def windows(sizes, pool_size, strides, padding, dilation, ceil_mode):
    """For each axis and output place: the taps on the input, and how many are on it or its pads."""
    before, after = np.resize(padding, (2, len(sizes)))
    axes = []
    for size, taps, stride, low, high, gap in zip(
        sizes, pool_size, strides, before, after, dilation
    ):
        count = (size + low + high - (taps - 1) * gap - 1) / stride + 1
        places = np.arange(math.ceil(count) if ceil_mode else math.floor(count))
        every = places[:, None] * stride + np.arange(taps) * gap - low
        axes.append([(at[(at >= 0) & (at < size)], np.sum(at < size + high)) for at in every])
    return axes


def pooled(x, axes, reduce):
    out = np.zeros((*x.shape[:2], *map(len, axes)), x.dtype)
    for place in np.ndindex(out.shape[2:]):
        taps, counts = zip(*[axis[i] for axis, i in zip(axes, place)])
        out[..., *place] = reduce(x[..., *np.ix_(*taps)].reshape(*x.shape[:2], -1), np.prod(counts))
    return out


REDUCERS = (
    lambda held, _: held.max(-1, initial=np.finfo("float32").min),
    lambda held, _: held.sum(-1) / max(held.shape[-1], 1),
    lambda held, count: held.sum(-1) / count,
)


@pytest.mark.parametrize(
    ("sizes", "values", "dynamic"),
    [
        ((9,), ([3], [2], [2, 1], [2], False), False),
        ((7, 6), ([3, 2], [2, 3], [1, 0, 0, 1], [1, 1], True), False),
        ((7, 6), ([3, 2], [2, 3], [1, 0, 0, 1], [1, 1], True), True),
        ((4, 5, 4), ([2, 2, 3], [2, 2, 2], [0, 0, 1], [1, 1, 1], True), False),
    ],
)
def test_windowed(sizes, values, dynamic):
    x, op = random(2, 3, *sizes), f"pool{len(sizes)}d"
    attrs = "pool_size={}, strides={}, padding={}, dilation={}, ceil_mode={}".format(*values)
    body = f"""(nn.max_{op}(%x, {attrs}), nn.avg_{op}(%x, {attrs}),
                nn.avg_{op}(%x, {attrs}, count_include_pad=True))"""
    expected = tuple(pooled(x, windows(sizes, *values), reduce) for reduce in REDUCERS)
    assert_close(run(body, 0, dynamic, x=x), expected)


@pytest.mark.parametrize(
    ("sizes", "target", "dynamic"),
    [
        ((7,), [9], False),
        ((7, 6), [3, 2], False),
        ((7, 6), [3, 2], True),
        ((3, 4, 5), [2] * 3, False),
    ],
)
def test_adaptive(sizes, target, dynamic):
    x, call = random(2, 3, *sizes), f"pool{len(sizes)}d(%x, output_size={target})"
    axes = [
        [(np.arange(i * size // count, math.ceil((i + 1) * size / count)), 1) for i in range(count)]
        for size, count in zip(sizes, target)
    ]
    result = run(f"(nn.adaptive_max_{call}, nn.adaptive_avg_{call})", 0, dynamic, x=x)
    assert_close(result, tuple(pooled(x, axes, reduce) for reduce in REDUCERS[:2]))


def test_global_pooling_in_other_layouts():
    x, y = random(2, 5, 4, 3), random(1, 2, 5, 4, 8)
    body = '(nn.global_avg_pool2d(%x, layout="NHWC"), nn.global_max_pool2d(%y, layout="NCHW8c"))'
    expected = x.mean((1, 2), keepdims=True), y.max((2, 3), keepdims=True)
    assert_close(run(body, 0, x=x, y=y), expected)


def test_integer_average_rounds_toward_zero():
    x = np.array([[[-4, -3, 3, 4]]], "int32")
    result = run("nn.avg_pool1d(%x, pool_size=[2], strides=[2])", 0, x=x)
    assert_close(result, np.array([[[-3, 3]]], "int32"))


def test_max_pooling_of_bool_pads_with_false():
    x = np.array([[[False, True]]])
    result = run("nn.max_pool1d(%x, pool_size=[2], padding=[1])", 0, x=x)
    assert_close(result, np.array([[[False, True, True]]]))


def test_nan_passes_through_max_pooling():
    x = np.array([[[1, np.nan, 3, 2]]], "float32")
    result = run("nn.max_pool1d(%x, pool_size=[2])", 0, x=x)
    assert_close(result, np.array([[[np.nan, np.nan, 3]]], "float32"))


def test_gradients():
    x = (random(1, 1, 6, 5, dtype="int32") % 3).astype("float32")  # With many ties.
    rows, columns = windows((6, 5), [3, 2], [2, 1], [1, 1], [1, 1], False)
    grad, expected = random(1, 1, len(rows), len(columns)), np.zeros((3, *x.shape), "float32")
    for (i, j), slope in np.ndenumerate(grad[0, 0]):
        window = (0, 0, *np.ix_(rows[i][0], columns[j][0]))
        held = x[window]
        expected[0][window] += slope * (np.arange(held.size) == held.argmax()).reshape(held.shape)
        expected[1][window] += slope / held.size
        expected[2][window] += slope / 6
    args = "%grad, %x, pool_size=[3, 2], strides=[2, 1], padding=[1, 1], dilation=[]"
    body = f"""(nn.max_pool2d_grad({args}), nn.avg_pool2d_grad({args}),
                nn.avg_pool2d_grad({args}, count_include_pad=True))"""
    assert_close(run(body, 0, grad=grad, x=x), tuple(expected))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("nn.max_pool2d(%x, pool_size=[9, 9])", "spans 9 does not fit"),
        ("nn.max_pool2d(%x, pool_size=[0, 1])", "pool_size must be at least 1"),
        ('nn.avg_pool2d(%x, pool_size=[1, 1], layout="NCHW2w")', "not split into blocks"),
        ("nn.max_pool3d(%x, pool_size=[1, 1, 1])", "has 5 axes"),
        ("nn.max_pool2d_grad(%x, %x, pool_size=[2, 2])", r"must have shape \(1, 2, 3, 3\)"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(RelayError, match=message):
        run(call, 0, x=random(1, 2, 4, 4))
