"""Writing at positions that a tensor holds, in order. One out of range is skipped, and reported."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, Literal, TypeAlias

import numpy as np

from relay2py.ir import FLOATS, Dim, TensorType
from relay2py.ops import arith, kit
from relay2py.ops.attributes import Dims
from relay2py.ops.gather import (
    along_axis,
    coordinate_count,
    known_positions,
    require_fits_beside_axis,
    within,
)
from relay2py.ops.kit import Expr, Tensor
from relay2py.ops.loops import Buffer, Loops, imperative
from relay2py.ops.positions import (
    all_inside,
    as_index,
    copy_elements,
    fault_outside,
    fill_with_zeros,
    inside,
    integer_vector,
    replaced,
    require_extents,
    require_integers,
    require_rank,
    require_same_dtype,
    require_shape,
    unravel,
)
from relay2py.ops.reshape import reshaped
from relay2py.ops.table import Builder, Operand, define_macro, define_op, require

Mode: TypeAlias = Literal["update", "add", "mul", "min", "max"]
Reduction: TypeAlias = Literal["update", "add", "mul", "mean", "min", "max"]

_COMBINE: dict[str, Callable[[Expr, Expr], Expr]] = {
    "update": lambda old, new: new,
    "add": arith.add,
    "mul": arith.multiply,
    "mean": lambda old, new: arith.divide(arith.add(old, new), 2),  # With each update in turn.
    "min": arith.minimum,
    "max": arith.maximum,
}


def _update(loops: Loops, target: Buffer, at: Sequence[Expr], value: Expr, how: str) -> None:
    loops.store(target, at, _COMBINE[how](target[tuple(at)], value))


def scatter_elements_type(
    data: TensorType,
    indices: TensorType,
    updates: TensorType,
    *,
    axis: int = 0,
    reduction: Reduction = "update",
) -> TensorType:
    require_fits_beside_axis(data, indices, kit.axis_of(axis, data.rank))
    require_same_dtype(data, updates, "updates", 2)
    require_rank(updates, [data.rank], "updates", 2)
    for needed, given in zip(indices.shape, updates.shape):
        message = f"updates of shape {updates.shape} are too few for indices of {indices.shape}"
        require(needed <= given, message, arg=2)
    if reduction == "mean":
        kit.require_dtype(data, FLOATS, "a floating-point tensor to take a mean")
    return data


def scatter_elements_compute(
    out: TensorType,
    data: Tensor,
    indices: Tensor,
    updates: Tensor,
    *,
    axis: int,
    reduction: str,
    faults: kit.Faults,
) -> Tensor:
    axis %= out.rank
    extent, shape = out.shape[axis], kit.shape_of(indices)

    def position(value: Expr) -> Expr:
        return kit.select(as_index(value) < 0, as_index(value) + extent, as_index(value))

    def write(loops: Loops, old: Buffer, wanted: Buffer, new: Buffer, target: Buffer) -> None:
        copy_elements(loops, old, target)
        # Updates that differ before `axis` never meet.
        tasks = loops.parallel(math.prod(shape[:axis]), math.prod(shape))
        with tasks as task, loops.grid(shape[axis:]) as inner:
            at = (*unravel(task, shape[:axis]), *inner)
            i = loops.let(position(wanted[at]))
            with loops.when(inside(i, extent)):
                _update(loops, target, replaced(at, axis, i), new[at], reduction)

    fault_outside(faults, shape, lambda *at: [position(indices(*at))], [extent])
    return imperative([out], [data, indices, updates], write, "scatter")[0]


def scatter_elements_fold(
    out: TensorType,
    data: np.ndarray,
    indices: np.ndarray,
    updates: np.ndarray,
    *,
    axis: int,
    reduction: str,
) -> np.ndarray | None:
    extent, positions = data.shape[axis], known_positions(indices)
    positions = np.where(positions < 0, positions + extent, positions)
    if reduction != "update" or not within(positions, extent):
        return None
    if not np.diff(np.sort(positions, axis), axis=axis).all():
        return None  # NumPy does not promise which of two writes to one place wins.
    result = data.astype(np.result_type(data, updates))
    result[along_axis(positions, axis)] = updates[tuple(map(slice, positions.shape))]
    return result


def scatter(
    builder: Builder, data: Operand, indices: Operand, updates: Operand, *, axis: int = 0
) -> Operand:
    return builder.call("scatter_elements", data, indices, updates, axis=axis)


define_op(
    "scatter_elements", scatter_elements_type, scatter_elements_compute, fold=scatter_elements_fold
)
define_macro("scatter", scatter)


def scatter_nd_type(
    data: TensorType, indices: TensorType, updates: TensorType, *, mode: Mode = "update"
) -> TensorType:
    require_integers(indices, 1)
    require_same_dtype(data, updates, "updates", 2)
    count = coordinate_count(indices, data.rank)
    require_shape(updates, indices.shape[1:] + data.shape[count:], "updates", 2)
    return data


def scatter_nd_compute(
    out: TensorType,
    data: Tensor,
    indices: Tensor,
    updates: Tensor,
    *,
    mode: str,
    faults: kit.Faults,
) -> Tensor:
    count, *points = kit.shape_of(indices)

    def point(source: Any, at: Sequence[Expr]) -> list[Expr]:
        return [as_index(source[(kit.index(k), *at)]) for k in range(count)]

    def write(loops: Loops, old: Buffer, wanted: Buffer, new: Buffer, target: Buffer) -> None:
        copy_elements(loops, old, target)
        with loops.grid(points) as at:
            place = [loops.let(i) for i in point(wanted, at)]
            with loops.when(all_inside(place, out.shape)), loops.grid(out.shape[count:]) as inner:
                _update(loops, target, [*place, *inner], new[(*at, *inner)], mode)

    fault_outside(faults, points, lambda *at: point(indices, at), out.shape[:count])
    return imperative([out], [data, indices, updates], write, "scatter")[0]


define_op("scatter_nd", scatter_nd_type, scatter_nd_compute)


def sparse_to_dense(
    builder: Builder,
    sparse_indices: Operand,
    sparse_values: Operand,
    default_value: Operand,
    *,
    output_shape: Dims,
) -> Operand:
    require_integers(sparse_indices.type, 0)
    require_rank(sparse_indices.type, [0, 1, 2], "sparse_indices", 0)
    require_rank(sparse_values.type, [0, 1], "sparse_values", 1)
    require_rank(default_value.type, [0], "default_value", 2)
    require_extents(output_shape, "output_shape")
    count, width = (*sparse_indices.type.shape, 1, 1)[:2]
    if sparse_values.type.rank:
        require_shape(sparse_values.type, [count], "sparse_values", 1)
    points = builder.call("transpose", reshaped(builder, sparse_indices, (count, width)))
    rest = output_shape[int(width) :]  # A point with too few coordinates fills all of these.
    values = reshaped(builder, sparse_values, (sparse_values.type.size, *[1] * len(rest)))
    updates = builder.call("broadcast_to", values, shape=(count, *rest))
    default = builder.call("cast", default_value, dtype=sparse_values.type.dtype)
    background = builder.call("broadcast_to", default, shape=output_shape)
    return builder.call("scatter_nd", background, points, updates)


def dyn_sparse_to_dense(
    builder: Builder,
    sparse_indices: Operand,
    sparse_values: Operand,
    default_value: Operand,
    output_shape: Operand,
) -> Operand:
    output_shape = integer_vector(builder, output_shape, "output_shape", 3)
    inputs = (sparse_indices, sparse_values, default_value)
    return builder.call("sparse_to_dense", *inputs, output_shape=builder.extents(output_shape))


define_macro("sparse_to_dense", sparse_to_dense)
define_macro("dyn.sparse_to_dense", dyn_sparse_to_dense)


def invert_permutation_type(data: TensorType) -> TensorType:
    require_integers(data, 0)
    require_rank(data, [1], "the data", 0)
    return data


def invert_permutation_compute(out: TensorType, data: Tensor, *, faults: kit.Faults) -> Tensor:
    def write(loops: Loops, order: Buffer, inverse: Buffer) -> None:
        fill_with_zeros(loops, inverse)  # Where the data repeats a value, it also omits one.
        with loops.serial(out.size) as i, loops.when(inside(as_index(order[i]), out.size)):
            loops.store(inverse, [as_index(order[i])], i.astype(out.dtype))

    fault_outside(faults, out.shape, lambda i: [as_index(data[i])], out.shape)
    return imperative([out], [data], write, "inverse")[0]


define_op("invert_permutation", invert_permutation_type, invert_permutation_compute)


def argwhere(builder: Builder, condition: Operand) -> Operand:
    flags = builder.call("cast", builder.call("cast", condition, dtype="bool"), dtype="int64")
    (count,) = builder.extents(builder.call("sum", flags))
    return builder.call("r2p.argwhere", condition, count=count)


def counted_argwhere_type(condition: TensorType, *, count: Dim) -> TensorType:
    """The positions of the first `count` elements that are not 0, and then rows of zeros."""
    require_extents([count], "count")
    return TensorType((count, condition.rank), "int32")


def counted_argwhere_compute(out: TensorType, condition: Tensor) -> Tensor:
    def write(loops: Loops, flags: Buffer, positions: Buffer) -> None:
        fill_with_zeros(loops, positions)
        row = loops.cell(0)
        with (
            loops.grid(kit.shape_of(flags)) as at,
            loops.when(arith.cast(flags[tuple(at)], "bool")),
        ):
            with loops.when(row.value < out.shape[0]):
                for axis, i in enumerate(at):
                    loops.store(positions, [row.value, axis], i.astype("int32"))
            row.value += 1

    return imperative([out], [condition], write, "argwhere")[0]


define_macro("argwhere", argwhere)
define_op("r2p.argwhere", counted_argwhere_type, counted_argwhere_compute)
