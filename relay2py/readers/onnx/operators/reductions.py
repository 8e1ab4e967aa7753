"""Reductions and running totals."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from relay2py import ir
from relay2py.readers.onnx import arrays
from relay2py.readers.onnx.table import Node, converts
from relay2py.readers.onnx.writer import (
    Tensor,
    need,
)

_PLAIN = {"ReduceSum": "sum", "ReduceProd": "prod", "ReduceMax": "max", "ReduceMin": "min"}
_OF_SUMS = ("ReduceL1", "ReduceL2", "ReduceLogSum", "ReduceLogSumExp", "ReduceSumSquare")


def _reduced(op: str, x: Tensor, axes: Sequence[int], keepdims: bool) -> Tensor:
    if not axes:
        return x
    if x.dtype == "bool" and op in ("max", "min"):
        op = "any" if op == "max" else "all"
    if op in ("max", "min") and any(x.shape[axis] == 0 for axis in axes):
        shape = [1 if i in axes else n for i, n in enumerate(x.shape) if keepdims or i not in axes]
        nothing = arrays.lowest if op == "max" else arrays.highest
        return arrays.full(x.writer, shape, nothing(x.dtype), x.dtype)
    if op == "mean" and x.rank == 4 and list(axes) == [2, 3] and x.dtype in ir.FLOATS:
        pooled = x.call("nn.global_avg_pool2d")  # Which takes part in the choice of layouts.
        return pooled if keepdims else pooled.reshape(*x.shape[:2])
    return x.call(op, axis=tuple(axes), keepdims=keepdims)


def _log_sum_exp(x: Tensor, axes: Sequence[int], keepdims: bool) -> Tensor:
    peak = _reduced("max", x, axes, keepdims=True)
    shift = peak.call("isfinite").where(peak, 0)
    result = _reduced("sum", (x - shift).call("exp"), axes, keepdims).call("log")
    return result + shift.reshape(*result.shape)


@converts(*_PLAIN, "ReduceMean", *_OF_SUMS, limits="`axes` is constant.")
def reduce(
    node: Node,
    x: Tensor,
    listed: Tensor | None = None,
    *,
    keepdims: int,
    axes: Sequence[int] = (),
    noop_with_empty_axes: int = 0,
) -> Tensor:
    chosen = sorted({x.axis(axis) for axis in node.w.ints(listed or axes, "axes")})
    if not chosen and not noop_with_empty_axes:
        chosen = list(range(x.rank))
    if node.op not in _OF_SUMS:
        return _reduced(_PLAIN.get(node.op, "mean"), x, chosen, bool(keepdims))
    summed = functools.partial(_reduced, "sum", axes=chosen, keepdims=bool(keepdims))
    if node.op == "ReduceL1":
        return summed(x.call("abs"))
    if node.op == "ReduceSumSquare":
        return summed(x * x)
    wide = x.widened() if x.dtype in ir.FLOATS else x.cast("float64")
    if node.op == "ReduceLogSumExp":
        return _log_sum_exp(wide, chosen, bool(keepdims)).cast(x.dtype)
    result = summed(wide * wide).call("sqrt") if node.op == "ReduceL2" else summed(wide).call("log")
    return result.cast(x.dtype)


@converts("ArgMax", "ArgMin")
def position_of(
    node: Node, x: Tensor, *, axis: int, keepdims: int, select_last_index: int = 0
) -> Tensor:
    found = x.call(
        node.op.lower(),
        axis=(x.axis(axis),),
        keepdims=keepdims,
        select_last_index=select_last_index,
    )
    return found.cast("int64")


@converts("CumSum", "CumProd", limits="`axis` is constant.")
def running(node: Node, x: Tensor, given: Tensor, *, exclusive: int, reverse: int) -> Tensor:
    need(given.size == 1, "its axis must be one number")
    axis = x.axis(node.w.ints(given, "axis")[0])
    x = arrays.flip(x, axis) if reverse else x
    result = x.call(node.op.lower(), axis=axis, exclusive=exclusive)
    return arrays.flip(result, axis) if reverse else result
