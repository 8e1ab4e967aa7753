"""Operators that make a tensor from attributes, a shape or a few numbers."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from relay2py.readers.onnx import arrays
from relay2py.readers.onnx.protos import dtype_of
from relay2py.readers.onnx.table import Node, converts
from relay2py.readers.onnx.writer import (
    Tensor,
    is_static,
    need,
)


@converts("Constant", limits="No strings.")
def constant(
    node: Node,
    *,
    value: np.ndarray | None = None,
    sparse_value: np.ndarray | None = None,
    value_float: float | None = None,
    value_floats: Sequence[float] | None = None,
    value_int: int | None = None,
    value_ints: Sequence[int] | None = None,
) -> Tensor:
    options = [(value, ""), (sparse_value, ""), (value_float, "float32"), (value_floats, "float32")]
    given = [o for o in (*options, (value_int, "int64"), (value_ints, "int64")) if o[0] is not None]
    need(len(given) == 1, f"it must have one value, not {len(given)}")
    return node.w.constant(*given[0])


@converts("ConstantOfShape")
def constant_of_shape(node: Node, shape: Tensor, *, value: np.ndarray | None = None) -> Tensor:
    fill = node.w.constant(np.float32(0) if value is None else value).reshape()
    return arrays.filled(fill, node.w.dims(shape, signed=False))


@converts("Shape")
def shape_(node: Node, x: Tensor, *, start: int = 0, end: int | None = None) -> Tensor:
    extents = x.shape[start:end]
    if extents == x.shape and not is_static(*extents):
        return x.call("shape_of", dtype="int64")
    return node.w.vector(extents)


@converts("Size")
def size(node: Node, x: Tensor) -> Tensor:
    return node.w.scalar(x.size)


@converts("Range")
def range_(
    node: Node, start: Tensor, limit: Tensor, delta: Tensor, *, stash_type: int = 1
) -> Tensor:
    bounds = [x.reshape() for x in (start, limit, delta)]
    if start.dtype in ("float16", "bfloat16"):
        bounds = [x.cast(dtype_of(stash_type)) for x in bounds]
    return node.w.call("arange", *bounds, dtype=bounds[0].dtype).cast(start.dtype)


def _diagonals(x: Tensor) -> Tensor:
    """Column less row, for the last two axes."""
    need(x.rank >= 2, "its input must have rows and columns")
    rows, columns = (arrays.iota(x.writer, extent) for extent in x.shape[-2:])
    return columns - arrays.unsqueeze(rows, 1)


@converts("EyeLike")
def eye_like(node: Node, x: Tensor, *, k: int, dtype: int = 0) -> Tensor:
    need(x.rank == 2, "its input must be a matrix")
    return _diagonals(x).equals(k).cast(dtype_of(dtype) if dtype else x.dtype)


@converts("Trilu")
def trilu(node: Node, x: Tensor, k: Tensor | None = None, *, upper: int) -> Tensor:
    offset = k.reshape() if k else 0
    return (_diagonals(x) >= offset if upper else _diagonals(x) <= offset).where(x, 0)


@converts("OneHot")
def one_hot(node: Node, indices: Tensor, depth: Tensor, values: Tensor, *, axis: int) -> Tensor:
    axis, count = indices.axis(axis, extra=1), node.w.extent(depth)
    chosen = indices.cast("int64")
    chosen = arrays.from_front(chosen, count) if node.version >= 11 else chosen
    classes = arrays.along(arrays.iota(node.w, count), axis, indices.rank + 1)
    hot = arrays.unsqueeze(chosen, axis).equals(classes)
    return hot.where(arrays.take(values, 1, 0), arrays.take(values, 0, 0))
