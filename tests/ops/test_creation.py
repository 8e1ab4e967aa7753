"""Operators that make tensors, and those that only mark them."""

import numpy as np
import pytest
from support import assert_close, random, run

import relay2py


@pytest.mark.parametrize("bound", [(), ("shape", "v")])
def test_filled_tensors(bound):
    x, v = random(2, 3), np.float32(2.5)
    cases = {
        'zeros(shape=[2, 0], dtype="int8")': np.zeros((2, 0), "int8"),
        'ones(shape=[], dtype="bool")': np.True_,
        'full(%v, shape=[3], dtype="int32")': np.full(3, 2, "int32"),
        "zeros_like(%x)": np.zeros_like(x),
        "ones_like(%x)": np.ones_like(x),
        "full_like(%x, 7)": np.full_like(x, 7),
        'dyn.zeros(%shape, dtype="int64")': np.zeros((4, 1), "int64"),
        'dyn.ones(%shape, dtype="float16")': np.ones((4, 1), "float16"),
        "dyn.full(%v, %shape)": np.full((4, 1), v),
    }
    inputs = {"x": x, "v": v, "shape": np.array([4, 1])}
    actual = run(f"({', '.join(cases)})", dynamic=["x"], bound=bound, **inputs)
    assert_close(actual, tuple(cases.values()))


@pytest.mark.parametrize("bound", [(), ("step",), ("start", "stop", "step")])
@pytest.mark.parametrize(
    ("limits", "dtype"),
    [
        ((1, 11, 3), "int32"),
        ((5, -4, -2), "int32"),
        ((5, 2, 1), "int32"),
        ((0.5, 2, 0.4), "float32"),
    ],
)
def test_arange(limits, dtype, bound):
    inputs = dict(zip(("start", "stop", "step"), np.array(limits, dtype)))
    actual = run(f'arange(%start, %stop, %step, dtype="{dtype}")', bound=bound, **inputs)
    assert_close(actual, np.arange(*limits).astype(dtype))


def test_one_hot():
    i = np.array([[0, 2], [-1, 5]], "int32")
    text = """(one_hot(%i, 5, 1, depth=3, axis=1, dtype="float32"),
        dyn.one_hot(%i, 5f, 1f, %depth, dtype="float32"))"""
    hot = np.where(i[..., None] == np.arange(3), 5, 1).astype("float32")
    assert_close(run(text, i=i, depth=np.float32(3)), (hot.swapaxes(1, 2), hot))


@pytest.mark.parametrize("indexing", ["ij", "xy"])
def test_meshgrid(indexing):
    inputs = {"a": random(2), "b": random(3), "c": random()}
    actual = run(f'meshgrid((%a, %b, %c), indexing="{indexing}")', dynamic=["a"], **inputs)
    assert_close(actual, tuple(np.meshgrid(*inputs.values(), indexing=indexing)))


def test_markers_change_nothing():
    marks = ["bitpack_start", "bitpack_end", "checkpoint", "with_funcid", "cast_hint"]
    marks += ["compiler_begin", "compiler_end", "stop_fusion"]
    text = "(%x, negative(%x))"
    for op in [*[f"annotation.{mark}" for mark in marks], "on_device", "device_copy", "debug"]:
        text = f"{op}({text})"
    x = random(3)
    assert_close(run(text, x=x), (x, -x))


def test_simulated_quantize_and_shapes_of_the_vm():
    x = random(2, 3)
    text = """(relay.op.annotation.simulated_quantize(%x, 0.25f, -3f, 3f, kind=1),
        vm.reshape_tensor(%x, vm.shape_of(%y)))"""
    expected = np.clip(x * 4, -3, 3).round() / 4, x.reshape(3, 2)
    assert_close(run(text, x=x, y=random(3, 2)), expected)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('arange(0f, 1f, 0f, dtype="float32")', "has no end"),
        ('arange(0f, 1f, %zero, dtype="float32")', "has no end"),
        ('arange(0, 1f, 1f, dtype="float32")', "start must be a scalar of float32"),
        ('zeros(shape=[-1], dtype="int8")', "negative"),
        ('dyn.ones(%shape, dtype="int8")', "negative"),
        ("full(%shape, shape=[2])", "must be a scalar"),
        ("memory.kill(%zero)", "virtual machine"),
    ],
)
def test_errors(text, message):
    with pytest.raises(relay2py.RelayError, match=message):
        run(text, zero=np.float32(0), shape=np.array([2, -1]))
