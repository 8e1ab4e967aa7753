"""Rules for pointwise operators, reductions, sorting and matrix products."""

from __future__ import annotations

import math
from dataclasses import replace
from functools import partial
from typing import Any

from relay2py import ir
from relay2py.base.dtypes import itemsize
from relay2py.readers.relax.table import RULES, rename, rule
from relay2py.readers.relax.values import Scalar, Tensor, Value, Writer, is_static

_SAME = """
    abs acos acosh add asin asinh atan atanh bitwise_and bitwise_not bitwise_or bitwise_xor ceil cos
    cosh cumprod cumsum divide equal erf exp floor floor_divide floor_mod greater greater_equal
    isfinite isinf isnan left_shift less less_equal log max maximum min minimum mod multiply
    negative not_equal power prod right_shift rsqrt sigmoid sign sin sinh sqrt subtract sum tan
    tanh trunc where
"""
for _name in _SAME.split():
    rename(_name)
rename("einsum", subscripts="equation")


def _logical(op: str, w: Writer, *args: Value) -> Tensor:
    return w.call(op, *[w.scalar(arg, "bool") for arg in args])


def _position(op: str, w: Writer, x: Tensor, *, axis: int | None, keepdims: bool) -> Tensor:
    found = w.call(op, x, axis=None if axis is None else (axis,), keepdims=keepdims)
    return w.call("cast", found, dtype="int64")


for _name in ("logical_and", "logical_not", "logical_or", "logical_xor"):
    RULES[_name] = partial(_logical, _name)
for _name in ("argmax", "argmin"):
    RULES[_name] = partial(_position, _name)


@rule("astype", "wrap_param")
def _astype(w: Writer, x: Tensor, *, dtype: str) -> Tensor:
    return x.cast(dtype)


@rule("square")
def _square(w: Writer, x: Tensor) -> Tensor:
    return x * x


@rule("ewise_fma")
def _multiply_add(w: Writer, a: Tensor, b: Tensor, c: Tensor) -> Tensor:
    return a * b + c


@rule("log_add_exp")
def _log_add_exp(w: Writer, a: Tensor, b: Tensor) -> Tensor:
    return w.call("log", w.call("exp", a) + w.call("exp", b))


@rule("round")
def round_to_even(w: Writer, x: Tensor) -> Tensor:
    """Relay rounds halves away from zero."""
    if x.dtype not in ir.FLOATS:
        return x
    nearest = w.call("round", x)
    is_half = w.call("equal", w.call("abs", nearest - x), 0.5)
    return w.call("where", is_half, w.call("round", x * 0.5) * 2, nearest)


@rule("clip")
def _clip(w: Writer, x: Tensor, low: Scalar, high: Scalar) -> Tensor:
    if is_static(low, high) and low <= high:
        return w.call("clip", x, a_min=float(low), a_max=float(high))
    return w.call("maximum", w.call("minimum", x, high), low)


@rule("mean")
def _mean(w: Writer, x: Tensor, *, axis: tuple[int, ...] | None, keepdims: bool) -> Tensor:
    spatial = len(x.extents or ()) == 4 and sorted(a % 4 for a in axis or ()) == [2, 3]
    if not (spatial and x.dtype in ir.FLOATS):
        return w.call("mean", x, axis=axis, keepdims=keepdims)
    # As a pooling, it takes part in the choice of layouts.
    pooled = w.call("nn.global_avg_pool2d", x)
    return pooled if keepdims else w.reshape(pooled, x.shape[:2])


@rule("variance")
def variance(w: Writer, x: Tensor, *, axis: tuple[int, ...] | None, keepdims: bool) -> Tensor:
    mean = w.call("mean", x, axis=axis, keepdims=True)
    return w.call("variance", x, mean, axis=axis, keepdims=keepdims)


@rule("std")
def _std(w: Writer, x: Tensor, **attrs: Any) -> Tensor:
    return w.call("sqrt", variance(w, x, **attrs))


@rule("sort", "argsort")
def _sort(w: Writer, x: Tensor, *, axis: int, descending: bool, dtype: str = "") -> Tensor:
    op = "argsort" if dtype else "sort"
    return w.call(op, x, axis=axis, is_ascend=not descending, dtype=dtype)


@rule("topk")
def _topk(w: Writer, x: Tensor, *, largest: bool, **attrs: Any) -> Tensor:
    return w.call("topk", x, is_ascend=not largest, **attrs)


@rule("bucketize")
def _bucketize(w: Writer, x: Tensor, boundaries: Tensor, *, out_int32: bool, right: bool) -> Tensor:
    dtype = "int32" if out_int32 else "int64"
    return w.call("searchsorted", boundaries, x, right=right, dtype=dtype)


@rule("outer")
def _outer(w: Writer, a: Tensor, b: Tensor) -> Tensor:
    return w.flatten(a, 1) * b


@rule("matmul")
def matmul(w: Writer, a: Tensor, b: Tensor, *, out_dtype: str | None = None) -> Tensor:
    """NumPy's `matmul`, as a product of matrices or of one batch of them."""
    rows, columns = a.shape[-2:-1], b.shape[-1:] if b.rank > 1 else ()
    a, b = (w.flatten(a, 0) if a.rank == 1 else a), (w.flatten(b, 1) if b.rank == 1 else b)
    rank = max(a.rank, b.rank)
    pairs = zip(*[(1,) * (rank - x.rank) + x.shape[:-2] for x in (a, b)])
    batch = tuple(_broadcast_extent(*pair) for pair in pairs)
    if is_static(*b.shape[:-2]) and math.prod(b.shape[:-2]) == 1:
        left, right = w.flatten(a, a.rank - 1), w.flatten(b, b.rank - 1)
        if right.atom in w.transposed or isinstance(right.atom, ir.Constant):
            weight = w.transposed.get(right.atom) or w.transpose(right, (1, 0))
            product = w.call("nn.dense", left, weight, out_dtype=out_dtype)
        else:
            product = w.call("nn.matmul", left, right, out_dtype=out_dtype)
    else:
        spread = [w.broadcast(x, (*batch, *x.shape[-2:])) for x in (a, b)]
        stacks = [w.flatten(x, rank - 2, rank - 1) for x in spread]
        product = w.call("nn.batch_matmul", *stacks, out_dtype=out_dtype)
    return w.reshape(replace(product, dtype=out_dtype or a.dtype), (*batch, *rows, *columns))


def _broadcast_extent(a: Scalar, b: Scalar) -> Scalar:
    if is_static(a):
        return b if a == 1 else a
    return b if is_static(b) and b != 1 else a


def _along(w: Writer, parameter: Value, data: Tensor, axis: int) -> Value:
    """A scale or a zero point, made to broadcast along one axis of `data`."""
    if not isinstance(parameter, Tensor) or parameter.rank != 1:
        return parameter
    trailing = (1,) * (data.rank - 1 - axis % data.rank) if data.rank else ()
    return w.reshape(parameter, (*parameter.shape[: data.rank], *trailing))


@rule("quantize")
def _quantize(
    w: Writer, x: Tensor, scale: Value, zero: Value, *, out_dtype: str, axis: int
) -> Tensor | None:
    if out_dtype not in ir.INTEGERS or itemsize(out_dtype) > 2:
        return None
    scale, zero = [w.scalar(_along(w, p, x, axis), "float32") for p in (scale, zero)]
    count = 1 << 8 * itemsize(out_dtype)
    low = -count // 2 if out_dtype in ir.SIGNED else 0
    steps = round_to_even(w, x.cast("float32") / scale) + zero
    return _clip(w, steps, low, low + count - 1).cast(out_dtype)


@rule("dequantize")
def _dequantize(
    w: Writer, x: Tensor, scale: Value, zero: Value, *, out_dtype: str, axis: int
) -> Tensor:
    wide = "float32" if x.dtype in ir.FLOATS else "int32"
    steps = x.cast(wide) - w.scalar(_along(w, zero, x, axis), wide)
    return (steps.cast("float32") * w.scalar(_along(w, scale, x, axis), "float32")).cast(out_dtype)
