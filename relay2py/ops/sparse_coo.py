"""Sparse tensors that list their coordinates, one row for each stored element."""

from __future__ import annotations

from typing import Any

import numpy as np

from relay2py.ir import Constant, TensorType, Tuple, TupleType, dims
from relay2py.ops import arith, kit
from relay2py.ops.kit import Expr, Tensor
from relay2py.ops.lazy import tirx
from relay2py.ops.loops import Buffer, Loops, imperative
from relay2py.ops.positions import (
    as_index,
    copy_elements,
    require_integers,
    require_rank,
    require_shape,
)
from relay2py.ops.reshape import INFER, reshaped
from relay2py.ops.table import Builder, Operand, define_macro, define_op, require


def _require_coordinates(sparse_indices: TensorType) -> None:
    require_integers(sparse_indices, 0)
    require_rank(sparse_indices, [2], "sparse_indices", 0)


def sparse_fill_empty_rows(
    builder: Builder,
    sparse_indices: Operand,
    sparse_values: Operand,
    dense_shape: Operand,
    default_value: Operand,
) -> Operand:
    """Add an element at the start of each row that has none. Relay makes every result int64."""
    _require_coordinates(sparse_indices.type)
    count, rank = sparse_indices.type.shape
    require_shape(sparse_values.type, [count], "sparse_values", 1)
    require_integers(dense_shape.type, 2)
    require_shape(dense_shape.type, [rank], "dense_shape", 2)
    call, zero, one = builder.call, Constant(np.array(0, "int64")), Constant(np.array(1, "int64"))
    indices, values, default = (
        call("cast", tensor, dtype="int64")
        for tensor in (sparse_indices, sparse_values, call("take", default_value, zero))
    )
    rows = builder.extents(call("take", dense_shape, zero))
    occupied = reshaped(builder, call("take", indices, zero, axis=1), (1, count))
    zeros = call("broadcast_to", zero, shape=(count,))
    empty = call("scatter_nd", call("broadcast_to", one, shape=rows), occupied, zeros)

    missing = call("cast", call("argwhere", empty), dtype="int64")
    added = call("nn.pad", missing, zero, pad_width=((0, 0), (0, rank - 1)))
    indices = call("concatenate", Tuple((indices, added)))
    values = call("nn.pad", values, default, pad_width=((0, missing.type.shape[0]),))
    order = call("argsort", call("take", indices, zero, axis=1), dtype="int64")  # It is stable.
    return Tuple((call("take", indices, order, axis=0), call("take", values, order), empty))


define_macro("sparse_fill_empty_rows", sparse_fill_empty_rows)


def sparse_reshape_type(
    sparse_indices: TensorType, prev_shape: TensorType, new_shape: TensorType
) -> TupleType:
    _require_coordinates(sparse_indices)
    count, rank = sparse_indices.shape
    for arg, (name, shape) in enumerate(
        {"prev_shape": prev_shape, "new_shape": new_shape}.items(), 1
    ):
        require_integers(shape, arg)
        require_rank(shape, [1], name, arg)
    message = f"prev_shape has {prev_shape.size} extents, but the indices have {rank}"
    require(dims.any_of(dims.equal(prev_shape.size, rank), dims.equal(count, 0)), message, arg=1)
    return TupleType((TensorType((count, new_shape.size), sparse_indices.dtype), new_shape))


def _product(shape: Tensor, element: Any = as_index) -> Expr:
    def total() -> Expr:
        axis = kit.reduce_axis(shape.shape[0])
        return arith.product_over(element(shape[axis.var]), axis)

    return kit.compute((), total, "size")()


def _resolved(faults: kit.Faults, prev_shape: Tensor, new_shape: Tensor) -> Tensor:
    """`new_shape` with its -1 worked out."""

    def with_inferred(value: Expr, inferred: Expr) -> Expr:
        return kit.select(kit.equal(as_index(value), INFER), inferred, as_index(value))

    size, given = _product(prev_shape), _product(new_shape, lambda value: with_inferred(value, 1))
    inferred = size // kit.maximum(given, 1)
    shape = kit.compute(new_shape.shape, lambda i: with_inferred(new_shape[i], inferred), "shape")
    new_size = _product(shape)
    message = "new_shape must have as many elements as prev_shape"
    faults.add(message, (), lambda: tirx.NE(kit.index(size), kit.index(new_size)))
    faults.add(
        "new_shape may hold extents and -1 only", shape.shape, lambda i: as_index(shape[i]) < 0
    )
    return shape


def sparse_reshape_compute(
    out: Any, sparse_indices: Tensor, prev_shape: Tensor, new_shape: Tensor, *, faults: kit.Faults
) -> tuple[Tensor, Tensor]:
    """Indices are only numbers here, so Relay has a result for those outside `prev_shape`."""
    indices_type, shape_type = out.fields
    count, new_rank = indices_type.shape
    shape = _resolved(faults, prev_shape, new_shape)

    def write(loops: Loops, old: Buffer, before: Buffer, after: Buffer, new: Buffer) -> None:
        rank = old.shape[1]
        unchanged = loops.cell(kit.equal(rank, new_rank))
        with loops.serial(kit.minimum(before.shape[0], new_rank)) as axis:
            unchanged.value = tirx.And(unchanged.value, kit.equal(before[axis], after[axis]))
        with loops.when(unchanged.value):
            copy_elements(loops, old, new)
        with loops.otherwise(), loops.serial(count) as i:
            flat = loops.cell(0)
            with loops.serial(rank) as axis:
                scaled = arith.multiply(flat.value, as_index(before[axis]))
                flat.value = arith.add(scaled, as_index(old[i, axis]))
            with loops.serial(new_rank) as step:
                axis = new_rank - 1 - step
                extent = loops.let(kit.maximum(after[axis], 1))
                coordinate = kit.select(axis > 0, flat.value % extent, flat.value)
                loops.store(new, [i, axis], coordinate.astype(indices_type.dtype))
                flat.value //= extent

    (indices,) = imperative([indices_type], [sparse_indices, prev_shape, shape], write, "indices")
    return indices, kit.compute(shape_type.shape, lambda i: arith.cast(shape[i], shape_type.dtype))


define_op("sparse_reshape", sparse_reshape_type, sparse_reshape_compute)
