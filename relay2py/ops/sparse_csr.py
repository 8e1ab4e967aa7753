"""Matrices in compressed rows: CSR, or BSR where each stored element is a dense block.

The elements of row `r` are `indptr[r]` to `indptr[r + 1]`, and `indices` has their columns.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from relay2py.ir import Constant, Dim, TensorType, TupleType
from relay2py.ops import arith, kit
from relay2py.ops.attributes import Ints
from relay2py.ops.blocks import ImageLayout
from relay2py.ops.kit import Expr, Extent, Tensor
from relay2py.ops.lazy import tirx
from relay2py.ops.loops import Buffer, Loops, imperative
from relay2py.ops.positions import (
    as_index,
    copy_elements,
    fault_outside,
    fill_with_zeros,
    inside,
    require_integers,
    require_rank,
    require_same_dtype,
    require_shape,
    split_index,
)
from relay2py.ops.reshape import reshaped
from relay2py.ops.table import Builder, Operand, define_macro, define_op, refuse_op, require


def _row_count(data: TensorType, indices: TensorType, indptr: TensorType, first_arg: int) -> Dim:
    require_integers(indices, first_arg + 1)
    require_shape(indices, data.shape[:1], "indices", first_arg + 1)
    require_integers(indptr, first_arg + 2)
    require_rank(indptr, [1], "indptr", first_arg + 2)
    require(indptr.size > 0, "indptr must not be empty", arg=first_arg + 2)
    return kit.maximum(indptr.size - 1, 0)


def _fault_if_malformed(
    faults: kit.Faults, indices: Tensor, indptr: Tensor, columns: Extent
) -> None:
    def is_bad(row: Expr) -> Expr:
        start, stop = as_index(indptr[row]), as_index(indptr[row + 1])
        return tirx.Not(tirx.And(inside(start, stop + 1), stop <= indices.shape[0]))

    message = "indptr must rise from 0 to at most the number of stored elements"
    faults.add(message, [indptr.shape[0] - 1], is_bad)
    fault_outside(faults, indices.shape, lambda i: [as_index(indices[i])], [columns])


@contextmanager
def _entries(
    loops: Loops, indices: Buffer, indptr: Buffer, row: Expr, columns: Extent
) -> Iterator[tuple[Expr, Expr]]:
    """Loops over a row's elements and their columns, leaving out any that is out of range."""
    start, stop = (
        loops.let(kit.maximum(kit.minimum(as_index(indptr[i]), indices.shape[0]), 0))
        for i in (row, row + 1)
    )
    with loops.serial(stop - start) as step:
        column = loops.let(as_index(indices[start + step]))
        with loops.when(inside(column, columns)):
            yield start + step, column


def sparse_dense_type(
    dense_data: TensorType,
    sparse_data: TensorType,
    sparse_indices: TensorType,
    sparse_indptr: TensorType,
    *,
    sparse_lhs: bool = False,
) -> TensorType:
    """`dense @ sparse.T`, or with `sparse_lhs` its transpose."""
    require_rank(dense_data, [2], "the dense matrix", 0)
    require_rank(sparse_data, [1, 3], "the sparse data", 1)
    require_same_dtype(dense_data, sparse_data, "the sparse data", 1)
    height, _ = sparse_data.shape[1:] or (1, 1)
    shape = (
        dense_data.shape[0],
        _row_count(sparse_data, sparse_indices, sparse_indptr, 1) * height,
    )
    return TensorType(shape[::-1] if sparse_lhs else shape, dense_data.dtype)


def sparse_dense_compute(
    out: TensorType, *inputs: Tensor, sparse_lhs: bool, faults: kit.Faults
) -> Tensor:
    count, depth = kit.shape_of(inputs[0])
    stored, *block = kit.shape_of(inputs[1])
    height, width = block or (1, 1)
    rows, columns = kit.shape_of(inputs[3])[0] - 1, depth // kit.maximum(width, 1)
    wide = arith.widened(out.dtype)
    _fault_if_malformed(faults, inputs[2], inputs[3], columns)

    def write(
        loops: Loops, dense: Buffer, data: Buffer, indices: Buffer, indptr: Buffer, result: Buffer
    ) -> None:
        work = count * stored * height * width
        with loops.parallel(count * rows, work) as task, loops.serial(height) as y:
            i, row = (loops.let(part) for part in split_index(task, rows))
            total = loops.cell(arith.number(0, wide))
            entries = _entries(loops, indices, indptr, row, columns)
            with entries as (entry, column), loops.serial(width) as x:
                factors = data[entry, y, x] if block else data[entry], dense[i, column * width + x]
                term = arith.multiply(*[arith.cast(factor, wide) for factor in factors])
                total.value = arith.add(total.value, term)
            at = [i, row * height + y]
            loops.store(result, at[::-1] if sparse_lhs else at, arith.cast(total.value, out.dtype))

    return imperative([out], inputs, write, "sparse_dense")[0]


define_op("nn.sparse_dense", sparse_dense_type, sparse_dense_compute)
refuse_op("nn.internal.sparse_dense_padded", "it is internal to TVM's CUDA schedules")


def sparse_conv2d(
    builder: Builder,
    dense_data: Operand,
    sparse_data: Operand,
    sparse_indices: Operand,
    sparse_indptr: Operand,
    *,
    layout: ImageLayout = "NHWC",
    kernel_size: Ints = (1, 1),
) -> Operand:
    """Each pixel's patch times the sparse matrix. The image keeps its size."""
    require_rank(dense_data.type, [4], "the data", 0)
    require_rank(sparse_data.type, [2, 3], "the sparse data", 1)
    require(set(kernel_size) in ({1}, {3}), f"kernel_size must be 1 or 3, not {list(kernel_size)}")
    size, call = kernel_size[0], builder.call
    n, c, h, w = (dense_data.type.shape[layout.index(axis)] for axis in "NCHW")
    patches = call("layout_transform", dense_data, src_layout=layout, dst_layout="NCHW")
    margins = ((0, 0), (0, 0), *[(size // 2, size // 2)] * 2)
    patches = call("nn.pad", patches, Constant(np.array(0)), pad_width=margins)
    patches = call("sliding_window", patches, axis=2, window_shape=(size, size), strides=(1, 1))
    # A patch's elements come in the order of the data's own layout.
    patch_order = (4, 5, 1) if layout == "NHWC" else (1, 4, 5)
    patches = call("transpose", patches, axes=(0, 2, 3, *patch_order))
    matrix = reshaped(builder, patches, (n * h * w, c * size * size))
    blocks = reshaped(builder, sparse_data, (*sparse_data.type.shape, 1)[:3])
    product = call("nn.sparse_dense", matrix, blocks, sparse_indices, sparse_indptr)
    image = reshaped(builder, product, (n, h, w, product.type.shape[1]))
    return call("layout_transform", image, src_layout="NHWC", dst_layout=layout)


define_macro("nn.sparse_conv2d", sparse_conv2d)


def sparse_add_type(
    dense_data: TensorType,
    sparse_data: TensorType,
    sparse_indices: TensorType,
    sparse_indptr: TensorType,
) -> TensorType:
    require_rank(sparse_data, [1], "the sparse data", 1)
    require_same_dtype(dense_data, sparse_data, "the sparse data", 1)
    require_rank(dense_data, [2], "the dense matrix", 0)
    rows = _row_count(sparse_data, sparse_indices, sparse_indptr, 1)
    require_shape(dense_data, (rows, dense_data.shape[1]), "the dense matrix", 0)
    return dense_data


def sparse_add_compute(out: TensorType, *inputs: Tensor, faults: kit.Faults) -> Tensor:
    rows, columns = out.shape
    _fault_if_malformed(faults, inputs[2], inputs[3], columns)

    def write(
        loops: Loops, dense: Buffer, data: Buffer, indices: Buffer, indptr: Buffer, result: Buffer
    ) -> None:
        copy_elements(loops, dense, result)
        with loops.serial(rows) as row, _entries(loops, indices, indptr, row, columns) as found:
            entry, column = found
            loops.store(result, [row, column], arith.add(result[row, column], data[entry]))

    return imperative([out], inputs, write, "sparse_add")[0]


define_op("nn.sparse_add", sparse_add_type, sparse_add_compute)


def sparse_transpose_type(
    sparse_data: TensorType, sparse_indices: TensorType, sparse_indptr: TensorType
) -> TupleType:
    """The matrix is square."""
    require_rank(sparse_data, [1], "the sparse data", 0)
    _row_count(sparse_data, sparse_indices, sparse_indptr, 0)
    return TupleType((sparse_data, sparse_indices, sparse_indptr))


def sparse_transpose_compute(out: Any, *inputs: Tensor, faults: kit.Faults) -> tuple[Tensor, ...]:
    stored, size = out.fields[0].size, out.fields[2].size - 1
    _fault_if_malformed(faults, inputs[1], inputs[2], size)

    def write(loops: Loops, data: Buffer, indices: Buffer, indptr: Buffer, *new: Buffer) -> None:
        """A counting sort by column."""
        new_data, new_indices, new_indptr = new
        starts = loops.buffer([size + 1], "int64", "starts")
        for buffer in (starts, new_data, new_indices):
            fill_with_zeros(loops, buffer)
        with loops.serial(size) as row, _entries(loops, indices, indptr, row, size) as (_, column):
            loops.store(starts, [column + 1], starts[column + 1] + 1)
        with loops.serial(size) as i:
            loops.store(starts, [i + 1], starts[i + 1] + starts[i])
        with loops.serial(size + 1) as i:
            loops.store(new_indptr, [i], arith.cast(starts[i], out.fields[2].dtype))
        with loops.serial(size) as row, _entries(loops, indices, indptr, row, size) as found:
            entry, column = found
            place = loops.let(starts[column])
            loops.store(starts, [column], place + 1)
            with loops.when(place < stored):  # Rows overlap if `indptr` falls.
                loops.store(new_data, [place], data[entry])
                loops.store(new_indices, [place], arith.cast(row, out.fields[1].dtype))

    return tuple(imperative(out.fields, inputs, write, "transposed"))


define_op("nn.sparse_transpose", sparse_transpose_type, sparse_transpose_compute)
