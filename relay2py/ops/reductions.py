"""Reductions over axes. Narrow floats are summed in float32."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from relay2py.ir import FLOATS, Dim, TensorType, dims
from relay2py.ops import arith, channels, kit
from relay2py.ops.attributes import Dims, DType, Ints
from relay2py.ops.creation import read_shape
from relay2py.ops.folding import FOLLOWED, checked_dims, has_dims
from relay2py.ops.kit import Expr, Extent, Tensor
from relay2py.ops.lazy import tirx
from relay2py.ops.positions import distinct_axes, ravel
from relay2py.ops.table import Builder, Fusion, Operand, Rule, define_macro, define_op, require

Reducer: TypeAlias = Callable[[Expr, Any], Expr]


def reduced_axes(rank: int, axis: Ints | None, exclude: bool = False) -> list[int]:
    """In order. As in Relay, an empty list means every axis, whatever `exclude` says."""
    if not axis:
        return list(range(rank))
    named = distinct_axes(axis, rank)
    return [a for a in range(rank) if (a in named) != exclude]


def _reduce_type(
    data: TensorType, *, axis: Ints | None = None, keepdims: bool = False, exclude: bool = False
) -> TensorType:
    axes = reduced_axes(data.rank, axis, exclude)
    kept = [1 if a in axes else e for a, e in enumerate(data.shape) if keepdims or a not in axes]
    return TensorType(tuple(kept), data.dtype)


def _reduce_layout(
    mover: channels.Mover, *args: Operand, axis: Ints | None, keepdims: bool, exclude: bool
) -> Operand | None:
    rank = args[0].type.rank
    if not all(mover.is_moved(arg) and arg.type.rank == rank for arg in args):
        return None
    if not (reduced := reduced_axes(rank, axis, exclude)):
        return None
    places, moved = channels.to_first(rank), [mover.moved(arg, rank) for arg in args]
    result = mover.call(*moved, axis=tuple(sorted(places[a] for a in reduced)), exclude=False)
    if keepdims:
        return mover.restored(result)
    kept = [places[a] for a in range(rank) if a not in reduced]
    return mover.transposed(result, [sorted(kept).index(place) for place in kept])


class _Reduction:
    """Relates the indices of a result to those of the data."""

    def __init__(self, out: TensorType, data: Tensor, attrs: dict[str, Any]) -> None:
        self.out, self.shape = out, kit.shape_of(data)
        self.axes = reduced_axes(data.ndim, attrs["axis"], attrs["exclude"])
        self.extents = [self.shape[axis] for axis in self.axes]
        self.count = math.prod(self.extents)
        self.kept = [a for a in range(data.ndim) if attrs["keepdims"] or a not in self.axes]

    def indices(self, at: Sequence[Expr]) -> tuple[list[Expr], list[Any]]:
        """The data's indices for the result's `at`, and the reduce axes among them."""
        steps = {axis: kit.reduce_axis(self.shape[axis]) for axis in self.axes}
        found = dict(zip(self.kept, at)) | {axis: step.var for axis, step in steps.items()}
        return [found[axis] for axis in range(len(self.shape))], list(steps.values())

    def total(self, reducer: Reducer, term: Callable[[list[Expr]], Expr]) -> Tensor:
        def body(*at: Expr) -> Expr:
            source, steps = self.indices(at)
            return reducer(term(source), steps)

        return kit.compute(self.out.shape, body, "reduce")

    def average(self, term: Callable[[list[Expr]], Expr], count: Extent) -> Tensor:
        total = self.total(arith.sum_over, term)
        wide = str(total.dtype)
        divisor = arith.cast(kit.index(kit.maximum(count, 0 if wide in FLOATS else 1)), wide)
        return _finish(self.out, total, lambda value: arith.divide(value, divisor))


def _finish(out: TensorType, total: Tensor, last: Rule | None = None) -> Tensor:
    if last is None and str(total.dtype) == out.dtype:
        return total
    return kit.pointwise(lambda x: arith.cast(last(x) if last else x, out.dtype))(out, total)


def _mean_dtype(dtype: str) -> str:
    return arith.widened(dtype) if dtype in FLOATS or dtype == "uint64" else "int64"


def _define_reduction(
    name: str,
    reducer: Reducer,
    ufunc: np.ufunc,
    on_dims: Callable[[Dim, Dim], Dim],
    working_dtype: Callable[[str], str] = arith.widened,
) -> None:
    def compute(out: TensorType, data: Tensor, **attrs: Any) -> Tensor:
        wide = working_dtype(out.dtype)
        # Truths are totalled as bytes, whose max and min vectorise.
        stored = "uint8" if wide == "bool" else wide
        fold_by = _ON_TRUTHS[ufunc] if wide == "bool" else reducer
        reduction = _Reduction(out, data, attrs)
        total = reduction.total(fold_by, lambda at: arith.cast(arith.cast(data(*at), wide), stored))
        return _finish(out, _finish(TensorType(out.shape, wide), total))

    def fold(out: TensorType, data: np.ndarray, *, axis: Ints | None, exclude: bool) -> Any:
        ordered = out.dtype in FLOATS and ufunc in (np.add, np.multiply)
        if ordered or data.size == 0:
            return None
        axes = reduced_axes(data.ndim, axis, exclude)
        rows = np.moveaxis(data, axes, range(len(axes))).reshape(-1, math.prod(out.shape))
        if not has_dims(data):
            return ufunc.reduce(rows).astype(out.dtype).reshape(out.shape)
        if out.dtype not in FOLLOWED or working_dtype(out.dtype) != out.dtype:
            return None
        totals = checked_dims([functools.reduce(on_dims, column) for column in rows.T], out.dtype)
        return None if totals is None else totals.reshape(out.shape)

    define_op(name, _reduce_type, compute, fusion=Fusion.REDUCE, fold=fold, layout=_reduce_layout)


_ON_TRUTHS: dict[np.ufunc, Reducer] = {
    **dict.fromkeys((np.add, np.maximum, np.logical_or), arith.max_over),
    **dict.fromkeys((np.multiply, np.minimum, np.logical_and), arith.min_over),
}

_define_reduction("sum", arith.sum_over, np.add, operator.add)
_define_reduction("prod", arith.product_over, np.multiply, operator.mul)
_define_reduction("max", arith.max_over, np.maximum, dims.maximum)
_define_reduction("min", arith.min_over, np.minimum, dims.minimum)
_define_reduction("any", arith.max_over, np.logical_or, dims.any_of, lambda _: "bool")
_define_reduction("all", arith.min_over, np.logical_and, dims.all_of, lambda _: "bool")

# Moments. Those of integers are rounded towards zero.


def _mean(out: TensorType, data: Tensor, **attrs: Any) -> Tensor:
    reduction = _Reduction(out, data, attrs)
    wide = _mean_dtype(out.dtype)
    return reduction.average(lambda at: arith.cast(data(*at), wide), reduction.count)


def _variance_type(
    data: TensorType,
    mean: TensorType,
    *,
    axis: Ints | None = None,
    keepdims: bool = False,
    exclude: bool = False,
    unbiased: bool = False,
) -> TensorType:
    message = f"the mean must have the rank and dtype of {data} and broadcast to it, not be {mean}"
    require((mean.rank, mean.dtype) == (data.rank, data.dtype), message, arg=1)
    _require_broadcasts(mean.shape, data.shape, message)
    return _reduce_type(data, axis=axis, keepdims=keepdims, exclude=exclude)


def _require_broadcasts(small: Sequence[Dim], large: Sequence[Dim], message: str) -> None:
    require(len(small) <= len(large), message)
    for own, wanted in zip(reversed(small), reversed(large)):
        require(dims.any_of(dims.equal(own, 1), dims.equal(own, wanted)), message)


def _variance(out: TensorType, data: Tensor, mean: Tensor, **attrs: Any) -> Tensor:
    reduction = _Reduction(out, data, attrs)
    wide = _mean_dtype(out.dtype)

    def square(at: list[Expr]) -> Expr:
        centre = kit.load_broadcast(mean, at, reduction.shape)
        gap = arith.subtract(arith.cast(data(*at), wide), arith.cast(centre, wide))
        return kit.let(gap, lambda v: arith.multiply(v, v))

    return reduction.average(square, reduction.count - int(attrs["unbiased"]))


define_op("mean", _reduce_type, _mean, fusion=Fusion.REDUCE, layout=_reduce_layout)
define_op("variance", _variance_type, _variance, fusion=Fusion.REDUCE, layout=_reduce_layout)

# Positions. Over several axes, a position counts through them in order.


def _position_type(
    data: TensorType,
    *,
    axis: Ints | None = None,
    keepdims: bool = False,
    exclude: bool = False,
    select_last_index: bool = False,
) -> TensorType:
    shape = _reduce_type(data, axis=axis, keepdims=keepdims, exclude=exclude).shape
    return TensorType(shape, "int32")


def _position_layout(
    mover: channels.Mover, data: Operand, *, axis: Ints | None, keepdims: bool, exclude: bool
) -> Operand | None:
    """A position in several axes depends on their order, so only one in a single axis moves."""
    if len(reduced_axes(data.type.rank, axis, exclude)) > 1:
        return None
    return _reduce_layout(mover, data, axis=axis, keepdims=keepdims, exclude=exclude)


def _define_position(name: str, beats: Rule, worst: Callable[[str], float]) -> None:
    """As in NumPy, NaN beats every number. An empty axis gives -1."""

    def compute(out: TensorType, data: Tensor, **attrs: Any) -> Tensor:
        reduction = _Reduction(out, data, attrs)
        wide = "uint8" if str(data.dtype) == "bool" else arith.widened(str(data.dtype))
        if not reduction.axes:
            return kit.compute(out.shape, lambda *_: arith.number(0, "int32"))

        def outranks(a: Expr, b: Expr) -> Expr:
            return tirx.Or(beats(a, b), tirx.And(arith.is_nan(a), tirx.Not(arith.is_nan(b))))

        def combine(where: Expr, best: Expr, here: Expr, value: Expr) -> list[Expr]:
            if attrs["select_last_index"]:
                wins = tirx.Not(outranks(best, value))
            else:
                wins = tirx.Or(outranks(value, best), arith.less(where, 0))
            return [arith.select(wins, here, where), arith.select(wins, value, best)]

        def body(*at: Expr) -> tuple[Expr, ...]:
            source, steps = reduction.indices(at)
            flat = ravel([step.var for step in steps], reduction.extents)
            terms = [arith.cast(flat, "int32"), arith.cast(data(*source), wide)]
            starts = [arith.number(-1, "int32"), arith.number(worst(wide), wide)]
            return arith.reduce_over(terms, steps, combine, starts)

        return kit.compute(out.shape, body, name)[0]

    define_op(name, _position_type, compute, fusion=Fusion.REDUCE, layout=_position_layout)


_define_position("argmax", arith.greater, arith.lowest)
_define_position("argmin", arith.less, arith.highest)

# `r2p.sum_to(data, shape=...)` undoes a broadcast from `shape`, by summing what it repeated.


def _sum_to_type(data: TensorType, *, shape: Dims) -> TensorType:
    message = f"cannot sum {data.shape} to {shape}, which does not broadcast to it"
    _require_broadcasts(shape, data.shape, message)
    return TensorType(shape, data.dtype)


def _sum_to(out: TensorType, data: Tensor) -> Tensor:
    added = data.ndim - out.rank

    def body(*at: Expr) -> Expr:
        source, steps = [0] * added + list(at), []
        for axis, (own, wanted) in enumerate(zip(kit.shape_of(data), (1,) * added + out.shape)):
            if not kit.same(own, wanted):
                steps.append(kit.reduce_axis(kit.select(kit.equal(wanted, 1), own, 1)))
                source[axis] += steps[-1].var
        value = data(*map(kit.index, source))
        return arith.sum_over(arith.cast(value, arith.widened(out.dtype)), steps)

    return _finish(out, kit.compute(out.shape, body, "sum_to"))


def _collapse(builder: Builder, data: Operand, shape: Dims) -> Operand:
    return data if shape == data.type.shape else builder.call("r2p.sum_to", data, shape=shape)


def _collapse_sum_like(builder: Builder, data: Operand, collapse_type: Operand) -> Operand:
    own, like = data.type.dtype, collapse_type.type.dtype
    require(own == like, f"both inputs must have one dtype, not {own} and {like}", arg=1)
    return _collapse(builder, data, collapse_type.type.shape)


def _collapse_sum_to(
    builder: Builder,
    data: Operand,
    extents: Operand,
    *,
    shape: Dims | None = None,
    dtype: DType = "",
) -> Operand:
    return _collapse(builder, data, read_shape(builder, extents, 1) if shape is None else shape)


define_op("r2p.sum_to", _sum_to_type, _sum_to, fusion=Fusion.REDUCE)
define_macro("collapse_sum_like", _collapse_sum_like)
define_macro("collapse_sum_to", _collapse_sum_to)
