"""Softmax and its kin, and the normalisations."""

from __future__ import annotations

import math
from collections.abc import Sequence

from relay2py.readers.onnx import arrays
from relay2py.readers.onnx.protos import dtype_of
from relay2py.readers.onnx.table import Node, converts, one_of
from relay2py.readers.onnx.writer import (
    Tensor,
    need,
)


@converts("Softmax", "LogSoftmax", "Hardmax")
def softmax(node: Node, x: Tensor, *, axis: int) -> Tensor:
    rows, axis = x, x.axis(axis)
    if node.version < 13 and axis != x.rank - 1:  # All the axes from `axis` on count as one.
        rows, axis = arrays.flatten(x, axis), 1
    if node.op == "Hardmax":
        places = arrays.along(arrays.iota(node.w, rows.shape[axis], "int32"), axis, rows.rank)
        result = rows.call("argmax", axis=(axis,), keepdims=True).equals(places).cast(x.dtype)
    else:
        op = "nn.softmax" if node.op == "Softmax" else "nn.log_softmax"
        result = rows.call(op, axis=-1 if axis == rows.rank - 1 else axis)
    return result.reshape(*x.shape)


def _mean(x: Tensor, axes: Sequence[int]) -> Tensor:
    return x.call("mean", axis=tuple(axes), keepdims=True) if axes else x


def _moments(x: Tensor, axes: Sequence[int]) -> tuple[Tensor, Tensor, Tensor]:
    """The mean, the data less that, and the variance."""
    mean = _mean(x, axes)
    centred = x - mean
    return mean, centred, _mean(centred * centred, axes)


def _standardised(x: Tensor, axes: Sequence[int], epsilon: float) -> Tensor:
    _, centred, variance = _moments(x, axes)
    return centred / (variance + epsilon).call("sqrt")


def _stashed(x: Tensor, stash_type: int) -> Tensor:
    """In the type that the node asks for its statistics, unless its own is the wider."""
    return x if x.dtype == "float64" else x.cast(dtype_of(stash_type))


def _per_channel(x: Tensor, scale: Tensor, bias: Tensor) -> Tensor:
    scale, bias = (arrays.along(p.cast(x.dtype), 1, x.rank) for p in (scale, bias))
    return x * scale + bias


@converts("BatchNormalization", limits="Training needs opset 14.")
def batch_norm(
    node: Node,
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    mean: Tensor,
    variance: Tensor,
    *,
    epsilon: float,
    momentum: float,
    training_mode: int = 0,
    spatial: int = 1,
) -> tuple[Tensor, ...]:
    data = x.reshape(x.size, 1) if x.rank == 1 else x if spatial else arrays.flatten(x, 1)
    data = data.widened() if training_mode or scale.dtype != x.dtype else data
    given = [arrays.flatten(p).cast(data.dtype) for p in (scale, bias, mean, variance)]
    running = []
    if training_mode:
        current = _moments(data, [0, *range(2, data.rank)])[::2]
        old, given[2:] = given[2:], map(arrays.flatten, current)
        running = [a * momentum + b * (1 - momentum) for a, b in zip(old, given[2:])]
    result = data.call("nn.batch_norm", *given, epsilon=epsilon).cast(x.dtype).reshape(*x.shape)
    return result, *[value.cast(mean.dtype) for value in running]


@converts("InstanceNormalization")
def instance_norm(node: Node, x: Tensor, scale: Tensor, bias: Tensor, *, epsilon: float) -> Tensor:
    need(x.rank > 2, "its input must have a batch, channels and at least one more axis")
    return _per_channel(_standardised(x.widened(), range(2, x.rank), epsilon), scale, bias).cast(
        x.dtype
    )


@converts("GroupNormalization")
def group_norm(
    node: Node,
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    *,
    epsilon: float,
    num_groups: int,
    stash_type: int = 1,
) -> Tensor:
    need(x.rank > 1 and num_groups > 0, "it needs channels, and at least one group")
    groups = _stashed(x, stash_type).reshape(
        x.shape[0], num_groups, math.prod(x.shape[1:]) // num_groups
    )
    normal = _standardised(groups, [2], epsilon).cast(x.dtype)
    if node.version < 21:  # A scale and a bias for each group.
        return _per_channel(normal, scale, bias).reshape(*x.shape)
    return _per_channel(normal.reshape(*x.shape), scale, bias)


@converts("LayerNormalization")
def layer_norm(
    node: Node,
    x: Tensor,
    scale: Tensor,
    bias: Tensor | None = None,
    *,
    axis: int,
    epsilon: float,
    stash_type: int,
) -> tuple[Tensor, ...]:
    axes, wide = range(x.axis(axis), x.rank), _stashed(x, stash_type)
    plain = len(axes) == 1 and all(p.shape == x.shape[-1:] for p in (scale, bias or scale))
    if plain and not (node.wants(1) or node.wants(2)):
        bias = bias or arrays.full(node.w, scale.shape, 0, x.dtype)
        affine = scale.cast(wide.dtype), bias.cast(wide.dtype)
        return (wide.call("nn.layer_norm", *affine, epsilon=epsilon).cast(x.dtype),)
    mean, centred, variance = _moments(wide, axes)
    inverse = 1 / (variance + epsilon).call("sqrt")
    scaled = (centred * inverse).cast(x.dtype) * scale
    return scaled + bias if bias else scaled, *[
        v.cast(dtype_of(stash_type)) for v in (mean, inverse)
    ]


@converts("RMSNormalization")
def rms_norm(
    node: Node, x: Tensor, scale: Tensor, *, axis: int, epsilon: float, stash_type: int
) -> Tensor:
    wide = _stashed(x, stash_type)
    spread = _mean(wide * wide, range(x.axis(axis), x.rank))
    return (wide * (spread + epsilon).call("rsqrt")).cast(scale.dtype) * scale


@converts("LpNormalization")
def lp_norm(node: Node, x: Tensor, *, axis: int, p: int) -> Tensor:
    one_of("p", p, 1, 2)
    wide = x.widened()
    norm = arrays.total(wide.call("abs") if p == 1 else wide * wide, x.axis(axis), keepdims=True)
    return norm.equals(0).where(0, wide / (norm if p == 1 else norm.call("sqrt"))).cast(x.dtype)


@converts("LRN")
def lrn(node: Node, x: Tensor, *, size: int, alpha: float, beta: float, bias: float) -> Tensor:
    if size % 2:
        return x.call("nn.lrn", size=size, alpha=alpha, beta=beta, bias=bias)
    # Relay has only odd windows. An even one has its longer half after the channel.
    need(size > 0, f"size must be positive, not {size}")
    squares = arrays.pad(arrays.move_axis(x * x, 1, -1), [(size // 2 - 1, size // 2)])
    windows = squares.call("sliding_window", axis=-1, window_shape=(size,), strides=(1,))
    sums = arrays.move_axis(arrays.total(windows, -1), -1, 1)
    return x / (sums * (alpha / size) + bias).call("power", beta)
