"""The schedules of softmax and layer norm along the last axis."""

import numpy as np
import pytest
from support import assert_close, compile_text, random, run, to_numpy

ALL = "(nn.softmax(%x), nn.log_softmax(%x), nn.layer_norm(%x, %gamma, %beta, epsilon=0.01f))"


def expected(x, gamma, beta):
    wide = x.astype("float64")
    shifted = wide - wide.max(-1, keepdims=True)
    logs = shifted - np.log(np.exp(shifted).sum(-1, keepdims=True))
    normal = (wide - wide.mean(-1, keepdims=True)) / np.sqrt(wide.var(-1, keepdims=True) + 0.01)
    return tuple(y.astype("float32") for y in (np.exp(logs), logs, normal * gamma + beta))


def inputs(*shape):
    length = shape[-1]
    return {"x": 3 * random(*shape) + 5, "gamma": random(length), "beta": random(length, seed=1)}


@pytest.mark.parametrize(("shape", "level"), [((3,), 2), ((2, 3, 17), 1), ((67, 331), 2)])
def test_static_rows(shape, level):
    arrays = inputs(*shape)
    assert_close(run(ALL, level, **arrays), expected(**arrays))


def test_rows_of_any_length():
    vector = "Tensor[(?), float32]"
    params = f"%x: Tensor[(?, ?), float32], %gamma: {vector}, %beta: {vector}"
    module = compile_text(f"def @main({params}) {{ {ALL} }}")
    for length in (1, 2, 7, 8, 31, 32, 45, 64, 131):
        arrays = inputs(3, length)
        assert_close(to_numpy(module.main(**arrays)), expected(**arrays))


def test_nan_and_infinity_stay_in_their_row():
    arrays = inputs(6, 37)
    x = arrays["x"]
    x[0, 0], x[1, 36], x[2, 5], x[3, 5], x[4] = np.nan, np.nan, np.inf, -np.inf, -np.inf
    with np.errstate(invalid="ignore"):
        wanted = expected(**arrays)
    actual = run(ALL, **arrays)
    assert_close(actual, wanted)
    assert actual[0][3, 5] == 0
