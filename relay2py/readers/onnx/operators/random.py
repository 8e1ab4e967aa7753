"""Random operators. Each number is a hash of the seed and its position, so calls repeat exactly."""

from __future__ import annotations

import math
import zlib
from collections.abc import Sequence

from relay2py import ir
from relay2py.ir import Dim
from relay2py.readers.onnx import arrays
from relay2py.readers.onnx.protos import dtype_of
from relay2py.readers.onnx.table import Node, converts
from relay2py.readers.onnx.writer import (
    Tensor,
    need,
)

_LIMITS = "Every call gives the same numbers."
_STRIDE = 0x9E3779B97F4A7C15  # This and the multipliers below are those of SplitMix64.


def _mixed(bits: Tensor) -> Tensor:
    for shift, multiplier in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        bits = bits.call("bitwise_xor", bits.call("right_shift", shift)) * multiplier
    return bits.call("bitwise_xor", bits.call("right_shift", 31))


def _uniform(node: Node, shape: Sequence[Dim], seed: float | None, stream: int = 0) -> Tensor:
    """Float32s strictly between 0 and 1. Without a seed, the node's place in the model is one."""
    w = node.w
    text = f"{w.origin.span} {node.outputs[0]}" if seed is None else repr(seed)
    key = _mixed(w.constant(zlib.crc32(text.encode()) * 2 + stream, "uint64"))
    for turn in w.iterations:
        key = _mixed(key + (turn + 1).cast("uint64") * _STRIDE)
    bits = _mixed((arrays.iota(w, math.prod(shape)) + 1).cast("uint64") * _STRIDE + key)
    return ((bits.call("right_shift", 41).cast("float32") + 0.5) * 2.0**-23).reshape(*shape)


def _result(like: Tensor | None, shape: Sequence[int], dtype: int) -> ir.TensorType:
    return ir.TensorType(
        like.shape if like else tuple(shape), like.dtype if like and not dtype else dtype_of(dtype)
    )


@converts("RandomUniform", "RandomUniformLike", limits=_LIMITS)
def random_uniform(
    node: Node,
    like: Tensor | None = None,
    *,
    low: float,
    high: float,
    shape: Sequence[int] = (),
    dtype: int = 0,
    seed: float | None = None,
) -> Tensor:
    out = _result(like, shape, dtype)
    return (_uniform(node, out.shape, seed) * (high - low) + low).cast(out.dtype)


@converts("RandomNormal", "RandomNormalLike", limits=_LIMITS)
def random_normal(
    node: Node,
    like: Tensor | None = None,
    *,
    mean: float,
    scale: float,
    shape: Sequence[int] = (),
    dtype: int = 0,
    seed: float | None = None,
) -> Tensor:
    out = _result(like, shape, dtype)
    radius = (_uniform(node, out.shape, seed).call("log") * -2).call("sqrt")
    angle = _uniform(node, out.shape, seed, stream=1) * math.tau
    return (radius * angle.call("cos") * scale + mean).cast(out.dtype)


@converts("Bernoulli", limits=_LIMITS)
def bernoulli(node: Node, chances: Tensor, *, dtype: int = 0, seed: float | None = None) -> Tensor:
    return (_uniform(node, chances.shape, seed) < chances.cast("float32")).cast(
        _result(chances, (), dtype).dtype
    )


@converts("Multinomial", limits=_LIMITS)
def multinomial(
    node: Node, logits: Tensor, *, dtype: int, sample_size: int, seed: float | None = None
) -> Tensor:
    """The class that is greatest once Gumbel noise is added."""
    need(logits.rank == 2, "its input must be a matrix")
    units = _uniform(node, (logits.shape[0], sample_size, logits.shape[1]), seed)
    noisy = arrays.unsqueeze(logits.cast("float32"), 1) - (-units.call("log")).call("log")
    return noisy.call("argmax", axis=(2,)).cast(dtype_of(dtype))


@converts("Dropout", limits=f"In training: {_LIMITS.lower()}")
def dropout(
    node: Node,
    x: Tensor,
    share: Tensor | None = None,
    training: Tensor | None = None,
    *,
    ratio: float = 0.5,
    seed: float | None = None,
) -> tuple[Tensor, Tensor]:
    if not training or (training.data is not None and not training.data.any()):
        return x, arrays.full(node.w, x.shape, 1, "bool" if node.version >= 10 else x.dtype)
    dropped = share.reshape().cast("float32") if share else node.w.scalar(ratio, "float32")
    dropped = training.reshape().where(dropped, 0)
    kept = _uniform(node, x.shape, seed) >= dropped
    return x * kept.cast(x.dtype) * (1 / (1 - dropped)).cast(x.dtype), kept
