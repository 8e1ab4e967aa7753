"""Operators that put the same elements in another order."""

from __future__ import annotations

import numpy as np

from relay2py.ir import TensorType
from relay2py.ops import arith, channels, kit
from relay2py.ops.attributes import Ints
from relay2py.ops.kit import Expr, Tensor
from relay2py.ops.layouts import Layout, parse_layout
from relay2py.ops.lazy import tirx
from relay2py.ops.positions import (
    as_index,
    distinct_axes,
    every,
    replaced,
    require_integers,
    require_shape,
    required_axis,
)
from relay2py.ops.table import Builder, Fusion, Operand, define_op, require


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


def transpose_layout(mover: channels.Mover, data: Operand, *, axes: Ints | None) -> Operand | None:
    if not mover.is_moved(data):
        return None
    rank = data.type.rank
    order = [channels.to_first(rank)[axis] for axis in permutation(axes, rank)]
    return mover.transposed(mover.moved(data, rank), order)


define_op(
    "transpose",
    transpose_type,
    transpose_compute,
    fusion=Fusion.INJECTIVE,
    fold=transpose_fold,
    layout=transpose_layout,
)


def _layouts(src_layout: str, dst_layout: str) -> tuple[Layout, Layout]:
    source = parse_layout(src_layout, name="src_layout")
    return source, parse_layout(dst_layout, source.order, "dst_layout")


def layout_transform_type(data: TensorType, *, src_layout: str, dst_layout: str) -> TensorType:
    source, target = _layouts(src_layout, dst_layout)
    return TensorType(target.stored_shape(source.logical_shape(data.shape), pad=True), data.dtype)


def layout_transform_expand(
    builder: Builder, data: Operand, *, src_layout: str, dst_layout: str
) -> Operand | None:
    """Without blocks it is a transpose, which other passes understand."""
    source, target = _layouts(src_layout, dst_layout)
    if src_layout == dst_layout:
        return data
    if source.is_blocked or target.is_blocked:
        return None
    return builder.call("transpose", data, axes=tuple(map(source.position, dst_layout)))


def layout_transform_compute(
    out: TensorType, data: Tensor, *, src_layout: str, dst_layout: str
) -> Tensor:
    source, target = _layouts(src_layout, dst_layout)
    extents = source.logical_shape(kit.shape_of(data))
    ragged = [not kit.same(n % target.block(a), 0) for a, n in zip(source.order, extents)]

    def element(*at: Expr) -> Expr:
        exists = every([i < n for i, n, partial in zip(at, extents, ragged) if partial])
        return tirx.if_then_else(exists, source.reader(data)(*at), arith.number(0, out.dtype))

    return target.compute(extents, element, "layout_transform")


def _logical_order(layout: Layout) -> list[int]:
    """The stored axes in logical order, each capital followed by its blocks."""
    keys = [(layout.order.index(a.letter), a.block is not None) for a in layout.axes]
    return sorted(range(len(keys)), key=keys.__getitem__)


def layout_transform_fold(
    out: TensorType, data: np.ndarray, *, src_layout: str, dst_layout: str
) -> np.ndarray | None:
    if out.size != data.size:
        return None  # A last block is padded.
    old, new = map(_logical_order, _layouts(src_layout, dst_layout))
    parts = data.transpose(old).reshape([int(out.shape[axis]) for axis in new])
    return parts.transpose(np.argsort(new))


define_op(
    "layout_transform",
    layout_transform_type,
    layout_transform_compute,
    fusion=Fusion.INJECTIVE,
    expand=layout_transform_expand,
    fold=layout_transform_fold,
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


define_op(
    "reverse",
    reverse_type,
    reverse_compute,
    fusion=Fusion.INJECTIVE,
    fold=reverse_fold,
    layout=channels.by_axis,
)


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
