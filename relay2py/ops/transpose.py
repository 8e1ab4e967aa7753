"""Operators that put the same elements in another order."""

from __future__ import annotations

import numpy as np
from tvm import tirx

from relay2py.ir import TensorType
from relay2py.ops import kit
from relay2py.ops.attributes import Ints
from relay2py.ops.kit import Expr, Tensor
from relay2py.ops.positions import (
    as_index,
    distinct_axes,
    replaced,
    require_integers,
    require_shape,
    required_axis,
)
from relay2py.ops.table import Fusion, define_op, require


def permutation(axes: Ints | None, rank: int) -> Ints:
    """The `axes` of a transpose, counted from 0. Without any, the order is reversed."""
    if not axes:
        return tuple(reversed(range(rank)))
    require(len(axes) == rank, f"axes={list(axes)} must name each of the {rank} axes of the data")
    return distinct_axes(axes, rank)


def transpose_type(data: TensorType, *, axes: Ints | None = None) -> TensorType:
    return TensorType(tuple(data.shape[axis] for axis in permutation(axes, data.rank)), data.dtype)


def transpose_compute(out: TensorType, data: Tensor, *, axes: Ints | None) -> Tensor:
    inverse = np.argsort(permutation(axes, out.rank))
    return kit.compute(out.shape, lambda *at: data(*[at[axis] for axis in inverse]), "transpose")


def transpose_fold(out: TensorType, data: np.ndarray, *, axes: Ints | None) -> np.ndarray:
    return data.transpose(permutation(axes, out.rank))


define_op(
    "transpose", transpose_type, transpose_compute, fusion=Fusion.INJECTIVE, fold=transpose_fold
)


def reverse_type(data: TensorType, *, axis: int | None = None) -> TensorType:
    required_axis(axis, data.rank)
    return data


def reverse_compute(out: TensorType, data: Tensor, *, axis: int) -> Tensor:
    axis %= out.rank
    last = out.shape[axis] - 1
    return kit.compute(out.shape, lambda *at: data(*replaced(at, axis, last - at[axis])), "reverse")


def reverse_fold(out: TensorType, data: np.ndarray, *, axis: int) -> np.ndarray:
    return np.flip(data, axis)


define_op("reverse", reverse_type, reverse_compute, fusion=Fusion.INJECTIVE, fold=reverse_fold)


def reverse_sequence_type(
    data: TensorType, seq_lengths: TensorType, *, seq_axis: int = 1, batch_axis: int = 0
) -> TensorType:
    kit.axis_of(seq_axis, data.rank, "seq_axis")
    batch = data.shape[kit.axis_of(batch_axis, data.rank, "batch_axis")]
    require_integers(seq_lengths, 1)
    require_shape(seq_lengths, [batch], "seq_lengths", 1)
    return data


def reverse_sequence_compute(
    out: TensorType, data: Tensor, seq_lengths: Tensor, *, seq_axis: int, batch_axis: int
) -> Tensor:
    seq_axis %= out.rank

    def element(*at: Expr) -> Expr:
        length = kit.minimum(as_index(seq_lengths[at[batch_axis]]), out.shape[seq_axis])
        step = at[seq_axis]
        return data(*replaced(at, seq_axis, tirx.Select(step < length, length - 1 - step, step)))

    return kit.compute(out.shape, element, "reverse_sequence")


define_op(
    "reverse_sequence", reverse_sequence_type, reverse_sequence_compute, fusion=Fusion.INJECTIVE
)
