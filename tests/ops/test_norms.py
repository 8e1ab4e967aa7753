"""Softmax, normalisation and losses, against NumPy."""

import numpy as np
import pytest
from support import assert_close, random, run

from relay2py import RelayError

X, GAMMA, BETA = random(2, 6, 3, 4), random(6), random(6, seed=1)
VECTORS = {"g": GAMMA, "b": BETA}


def standardised(x, axes):
    return (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + 1e-5)


def affine(x):
    return x * GAMMA[:, None, None] + BETA[:, None, None]


@pytest.mark.parametrize("dynamic", [False, True])
def test_softmax(dynamic):
    x = X * 50
    shifted = x - x.max(1, keepdims=True)
    logarithm = shifted - np.log(np.exp(shifted).sum(1, keepdims=True))
    body = "(nn.softmax(%x, axis=1), nn.fast_softmax(%x, axis=-3), nn.log_softmax(%x, axis=1))"
    assert_close(run(body, 0, dynamic, x=x), (np.exp(logarithm), np.exp(logarithm), logarithm))


@pytest.mark.parametrize("dynamic", [False, True])
def test_norms_by_the_data(dynamic):
    body = """(nn.layer_norm(%x, %g, %b, axis=1), nn.instance_norm(%x, %g, %b),
               nn.group_norm(%x, %g, %b, num_groups=2, center=False, scale=False),
               nn.l2_normalize(%x, eps=9f, axis=[1, -1]))"""
    expected = (
        affine(standardised(X, 1)),
        affine(standardised(X, (2, 3))),
        standardised(X.reshape(2, 2, -1), 2).reshape(X.shape),
        X / np.sqrt(np.maximum((X**2).sum((1, 3), keepdims=True), 9)),
    )
    assert_close(run(body, 0, dynamic, x=X, **VECTORS), expected)


@pytest.mark.parametrize("level", [0, 2])
def test_batch_norm(level):
    mean, variance = random(6, seed=2), random(6, seed=3) ** 2
    normal = (X - mean[:, None, None]) / np.sqrt(variance + np.float32(0.1))[:, None, None]
    body = """(nn.batch_norm(%x, %g, %b, %m, %v, epsilon=0.1f),
               nn.batch_norm(%x, %g, %b, %m, %v, epsilon=0.1f, center=False, scale=False).0)"""
    result = run(body, level, bound=list("gbmv"), x=X, m=mean, v=variance, **VECTORS)
    assert_close(result, ((affine(normal), mean, variance), normal))


def test_lrn():
    squares = np.pad(X**2, [(0, 0), (1, 1), (0, 0), (0, 0)])
    energy = squares[:, :-2] + squares[:, 1:-1] + squares[:, 2:]
    assert_close(run("nn.lrn(%x, size=3, alpha=0.6f)", 0, x=X), X / (2 + 0.2 * energy) ** 0.75)


def test_narrow_floats_are_widened():
    x = (random(2, 3000) * 100).astype("float16")  # The sum of its squares overflows float16.
    body = "nn.layer_norm(%x, %g, %g, center=False, scale=False)"
    expected = standardised(x.astype("float64"), 1).astype("float16")
    assert_close(run(body, 0, x=x, g=x[0]), expected, 1e-3)


def test_cross_entropy():
    p, t = abs(random(3, 5)), random(3, 5, seed=1)
    result = run("(nn.cross_entropy(%p, %t), nn.cross_entropy_with_logits(%p, %t))", 0, p=p, t=t)
    assert_close(result, (-(np.log(p) * t).sum() / np.float32(3), -(p * t).sum() / np.float32(3)))


def test_nll_loss():
    targets, weights = random(2, 3, 4, dtype="int32") % 6, abs(GAMMA)
    mass = weights[targets] * (targets != 2)
    losses = -np.take_along_axis(X, targets[:, None], 1)[:, 0] * mass
    call = 'nn.nll_loss(%x, %t, %w, ignore_index=2, reduction="{}")'
    calls = ", ".join(map(call.format, ("none", "sum", "mean")))
    body = f"({calls}, nn.nll_loss(%row, 4, %w, ignore_index=2))"
    result = run(body, 0, x=X, t=targets, w=weights, row=BETA)
    assert_close(result, (losses, losses.sum(), losses.sum() / mass.sum(), -BETA[4]))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("nn.softmax(%x, axis=4)", "axis=4 is out of range"),
        ("nn.layer_norm(%x, %g, %b)", r"gamma must be Tensor\[\(4\), float32\]"),
        ("nn.group_norm(%x, %g, %b, num_groups=4)", "6 channels do not divide into 4"),
        ("nn.lrn(%x, size=2)", "size must be odd"),
        ("nn.nll_loss(%g, 6, %b, ignore_index=0)", "neither a class nor ignore_index"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(RelayError, match=message):
        run(call, 0, x=X, **VECTORS)
