"""Rules for the layers of neural networks."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from relay2py.readers.relax.arithmetic import matmul, variance
from relay2py.readers.relax.movement import arange, diagonals
from relay2py.readers.relax.table import RULES, rename, rule
from relay2py.readers.relax.values import Scalar, Tensor, Writer, is_static, same

SELU_ALPHA, SELU_SCALE = 1.6732632423543772, 1.0507009873554805

for _name in ("batch_flatten", "dropout", "log_softmax", "relu", "softmax"):
    rename(f"nn.{_name}")
for _rank in ("1d", "2d", "3d"):
    for _name in ("adaptive_avg_pool{}", "conv{}", "conv{}_transpose"):
        rename(f"nn.{_name.format(_rank)}")
rename("nn.leakyrelu", "nn.leaky_relu")


def _pool(op: str, w: Writer, x: Tensor, **attrs: Any) -> Tensor:
    """With `ceil_mode`, Relax drops a last window that starts past the input. Relay keeps it."""
    if op.startswith("nn.max"):
        del attrs["count_include_pad"]
    pooled = w.call(op, x, **attrs)
    if not attrs["ceil_mode"]:
        return pooled
    letters = "DHW"[-len(attrs["pool_size"]) :]
    for i, letter in enumerate(letters):
        before, after = attrs["padding"][i :: len(letters)]
        stride, span = attrs["strides"][i], (attrs["pool_size"][i] - 1) * attrs["dilation"][i] + 1
        if after + stride <= span:  # Every window reaches the input.
            continue
        axis = attrs["layout"].index(letter)
        end = before + x.shape[axis]
        last = (end + after - span + stride - 1) // stride
        if not is_static(end):
            is_kept = w.call("less", w.scalar(last * stride, "int64"), w.scalar(end, "int64"))
            count = w.call("cast", is_kept, dtype="int64") + w.scalar(last, "int64")
            pooled = w.call("take", pooled, arange(w, 0, count, 1, dtype="int64"), axis=axis)
        elif last * stride >= end:
            pooled = w.call("strided_slice", pooled, begin=(0,), end=(last,), axes=(axis,))
    return pooled


for _name in [f"nn.{kind}_pool{rank}d" for kind in ("avg", "max") for rank in (1, 2, 3)]:
    RULES[_name] = partial(_pool, _name)


@rule("nn.prelu")
def _prelu(w: Writer, x: Tensor, alpha: Tensor, *, axis: int) -> Tensor:
    return w.call("nn.prelu", x, w.broadcast(alpha, (x.shape[axis],)), axis=axis % x.rank)


@rule("nn.gelu")
def _gelu(w: Writer, x: Tensor) -> Tensor:
    return x * (w.call("erf", x * math.sqrt(0.5)) * 0.5 + 0.5)


@rule("nn.gelu_tanh")
def _gelu_tanh(w: Writer, x: Tensor) -> Tensor:
    inner = x * math.sqrt(2 / math.pi) * (x * x * 0.044715 + 1)
    return x * (w.call("tanh", inner) * 0.5 + 0.5)


@rule("nn.silu")
def _silu(w: Writer, x: Tensor) -> Tensor:
    return x * w.call("sigmoid", x)


@rule("nn.selu")
def _selu(w: Writer, x: Tensor) -> Tensor:
    below = (w.call("exp", x) - 1) * SELU_ALPHA
    return w.call("where", w.call("greater", x, 0), x, below) * SELU_SCALE


@rule("nn.softplus")
def _softplus(w: Writer, x: Tensor, *, beta: float, threshold: float) -> Tensor:
    scaled = x * beta
    smooth = w.call("log", w.call("exp", scaled) + 1) / beta
    return w.call("where", w.call("greater", scaled, threshold), x, smooth)


def _over(w: Writer, parameter: Tensor, x: Tensor, axes: Sequence[int]) -> Tensor:
    """A parameter with the extents of `x` at `axes`, made to broadcast against it."""
    kept = [axis % x.rank for axis in axes]
    ordered = parameter if kept == sorted(kept) else w.transpose(parameter, _ranking(kept))
    return w.reshape(ordered, [n if axis in kept else 1 for axis, n in enumerate(x.shape)])


def _ranking(values: Sequence[int]) -> list[int]:
    return sorted(range(len(values)), key=values.__getitem__)


def _standardised(w: Writer, x: Tensor, axes: Sequence[int], epsilon: float) -> Tensor:
    wide = x.cast("float64" if x.dtype == "float64" else "float32")
    centred = wide - w.call("mean", wide, axis=tuple(axes), keepdims=True)
    spread = w.call("mean", centred * centred, axis=tuple(axes), keepdims=True)
    return (centred / w.call("sqrt", spread + epsilon)).cast(x.dtype)


@rule("nn.batch_norm")
def _batch_norm(
    w: Writer, x: Tensor, *params: Tensor, training: bool, momentum: float, **attrs: Any
) -> tuple[Tensor, ...]:
    gamma, beta, *moving = params
    used = moving
    if training:
        others = tuple(axis for axis in range(x.rank) if axis != attrs["axis"] % x.rank)
        used = [w.call("mean", x, axis=others), variance(w, x, axis=others, keepdims=False)]
        moving = [old * (1 - momentum) + new * momentum for old, new in zip(moving, used)]
    normalised = w.field(w.call("nn.batch_norm", x, gamma, beta, *used, **attrs), 0)
    return normalised, *moving


# TVM applies `gamma` and `beta` in the next three, whatever `center` and `scale` say.


@rule("nn.layer_norm")
def _layer_norm(
    w: Writer, x: Tensor, *affine: Tensor, axes: tuple[int, ...], epsilon: float, **_: object
) -> Tensor:
    if len(axes) == 1:
        return w.call("nn.layer_norm", x, *affine, axis=axes[0], epsilon=epsilon)
    gamma, beta = [_over(w, parameter, x, axes) for parameter in affine]
    return _standardised(w, x, axes, epsilon) * gamma + beta


@rule("nn.instance_norm")
def _instance_norm(
    w: Writer,
    x: Tensor,
    *affine: Tensor,
    channel_axis: int,
    axes: tuple[int, ...],
    epsilon: float,
    **_: object,
) -> Tensor:
    gamma, beta = [_over(w, parameter, x, [channel_axis]) for parameter in affine]
    return _standardised(w, x, axes, epsilon) * gamma + beta


@rule("nn.group_norm")
def _group_norm(
    w: Writer, x: Tensor, *affine: Tensor, channel_axis: int, axes: tuple[int, ...], **attrs: Any
) -> Tensor | None:
    channel = channel_axis % x.rank
    if {channel, *[axis % x.rank for axis in axes]} != set(range(1, x.rank)):
        return None
    groups, epsilon = attrs["num_groups"], attrs["epsilon"]
    return w.call("nn.group_norm", x, *affine, num_groups=groups, axis=channel, epsilon=epsilon)


@rule("nn.rms_norm")
def _rms_norm(
    w: Writer, x: Tensor, weight: Tensor, *, axes: tuple[int, ...], epsilon: float
) -> Tensor:
    wide = x.cast("float64" if x.dtype == "float64" else "float32")
    spread = w.call("mean", wide * wide, axis=axes, keepdims=True)
    scaled = wide * w.call("rsqrt", spread + epsilon)
    return (scaled * _over(w, weight, x, axes).cast(wide.dtype)).cast(x.dtype)


@rule("nn.attention", "nn.attention_bias")
def _attention(
    w: Writer,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    bias: Tensor | None = None,
    *,
    scale: float | None,
    causal_mask: str | None,
    window_size: int | None,
) -> Tensor | None:
    """Each input is (batch, position, head, feature)."""
    (_, rows, heads, depth), columns = query.shape, key.shape[1]
    if window_size is not None:
        return None
    if not same([heads], key.shape[2:3]):
        key, value = [_shared_heads(w, x, heads) for x in (key, value)]
    scores = matmul(w, w.transpose(query, (0, 2, 1, 3)), w.transpose(key, (0, 2, 3, 1)))
    shape = scores.shape
    if scale is None and not is_static(depth):
        scores = scores * w.call("rsqrt", w.scalar(depth, scores.dtype))
    else:
        scores = scores * (depth**-0.5 if scale is None else scale)
    if bias is not None:
        scores = scores + bias
    if causal_mask:
        offset = w.scalar(columns - rows if causal_mask == "BottomRight" else 0, "int64")
        seen = w.call("less_equal", diagonals(w, rows, columns), w.call("abs", offset))
        scores = scores + w.call("where", seen, w.scalar(0, query.dtype), -math.inf)
    weights = replace(w.call("nn.softmax", scores, axis=-1), extents=shape)
    return w.transpose(matmul(w, weights, w.transpose(value, (0, 2, 1, 3))), (0, 2, 1, 3))


def _shared_heads(w: Writer, x: Tensor, heads: Scalar) -> Tensor:
    batch, positions, own, depth = x.shape
    single = w.reshape(x, (batch, positions, own, 1, depth))
    copies = w.broadcast(single, (batch, positions, own, heads // own, depth))
    return w.reshape(copies, (batch, positions, heads, depth))
