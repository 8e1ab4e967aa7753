"""Rules for operators that make tensors, move their elements, or deal in shapes."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from relay2py import ir
from relay2py.readers.relax.table import RULES, rename, rule
from relay2py.readers.relax.values import Scalar, Shape, Tensor, Value, Writer, is_static

for _name in ("collapse_sum_like", "gather_elements", "meshgrid", "reverse_sequence", "stack"):
    rename(_name, _name.removesuffix("_elements"))
rename("dynamic_strided_slice", "dyn.strided_slice")
rename("flip", "reverse")
rename("scatter_elements")
rename("tile", repeats="reps")


@rule("hint_on_device", "to_vdevice", "builtin.stop_lift_params", "memory.ensure_zero_offset")
@rule("grad.no_grad", "grad.start_checkpoint", "grad.end_checkpoint", "tensor_to_shape")
def _identity(w: Writer, x: Value, **_: object) -> Value:
    return x


@rule("null_value")
def _nothing(w: Writer) -> tuple[()]:
    return ()


@rule("shape_of")
def _shape_of(w: Writer, x: Tensor) -> Value:
    return w.call("shape_of", x, dtype="int64") if x.extents is None else Shape(x.shape)


@rule("shape_to_tensor")
def _shape_to_tensor(w: Writer, shape: Value) -> Tensor:
    return w.vector(shape) if isinstance(shape, Shape) else shape


@rule("size")
def _size(w: Writer, x: Tensor) -> Tensor:
    return w.call("ndarray_size", x, dtype="int64")


@rule("reshape")
def _reshape(w: Writer, x: Tensor, shape: Value) -> Tensor:
    return w.reshape(x, shape) if isinstance(shape, Shape) else w.call("dyn.reshape", x, shape)


@rule("broadcast_to")
def _broadcast_to(w: Writer, x: Tensor, shape: Value) -> Tensor:
    if isinstance(shape, Shape):
        return w.broadcast(x, shape)
    return w.call("dyn.broadcast_to", x, shape)


@rule("flatten")
def _flatten(w: Writer, x: Tensor) -> Tensor:
    return w.flatten(x)


@rule("expand_dims")
def _expand_dims(w: Writer, x: Tensor, *, axis: Sequence[int]) -> Tensor:
    for position in sorted(a % (x.rank + len(axis)) for a in axis):
        x = w.call("expand_dims", x, axis=position)
    return x


@rule("squeeze")
def _squeeze(w: Writer, x: Tensor, *, axis: Sequence[int] | None) -> Tensor:
    """Relax leaves an axis whose extent is not 1, even if it is named."""
    if axis is None:
        return w.call("squeeze", x)
    ones = tuple(a for a in axis if not is_static(x.shape[a]) or x.shape[a] == 1)
    return w.call("squeeze", x, axis=ones) if ones else x


@rule("permute_dims")
def _permute_dims(w: Writer, x: Tensor, *, axes: Sequence[int] | None) -> Tensor:
    return w.call("transpose", x, axes=axes)


@rule("concat")
def _concat(w: Writer, parts: tuple[Tensor, ...], *, axis: int | None) -> Tensor:
    flat = parts if axis is not None else tuple([w.flatten(part) for part in parts])
    return replace(w.call("concatenate", flat, axis=axis or 0), dtype=parts[0].dtype)


@rule("repeat")
def _repeat(w: Writer, x: Tensor, *, repeats: int, axis: int | None) -> Tensor:
    return w.call("repeat", w.flatten(x) if axis is None else x, repeats=repeats, axis=axis or 0)


@rule("strided_slice")
def strided_slice(
    w: Writer,
    x: Tensor,
    axes: tuple[int, ...],
    begin: tuple[Scalar, ...],
    end: tuple[Scalar, ...],
    strides: tuple[Scalar, ...] | None = None,
    **_: object,
) -> Tensor:
    strides = strides or (1,) * len(axes)
    if is_static(*begin, *end, *strides):
        axes = tuple(axis % x.rank for axis in axes)
        return w.call("strided_slice", x, begin=begin, end=end, strides=strides, axes=axes)
    whole = [[0] * x.rank, list(x.shape), [1] * x.rank]
    for bounds, given in zip(whole, (begin, end, strides)):
        for axis, value in zip(axes, given):
            bounds[axis] = value
    sliced = replace(w.call("dyn.strided_slice", x, *map(Shape, whole)), dtype=x.dtype)
    cut = {axis % x.rank for axis in axes}
    return w.shaped(sliced, [None if axis in cut else n for axis, n in enumerate(x.shape)])


@rule("split")
def _split(
    w: Writer, x: Tensor, *, indices_or_sections: int | Sequence[Scalar], axis: int
) -> tuple[Tensor, ...]:
    """Sections need not be equal in Relax: the last is what remains."""
    cuts, extent = indices_or_sections, x.shape[axis]
    if isinstance(cuts, int):
        cuts = [(extent + cuts - 1) // cuts * section for section in range(1, cuts)]
    bounds = zip((0, *cuts), (*cuts, extent))
    return tuple([strided_slice(w, x, (axis,), (start,), (stop,)) for start, stop in bounds])


@rule("slice_scatter")
def _slice_scatter(w: Writer, x: Tensor, part: Tensor, *bounds: Scalar, axis: int) -> Tensor:
    positions = replace(arange(w, 0, x.shape[axis], 1, dtype="int64"), extents=(x.shape[axis],))
    chosen = strided_slice(w, positions, (0,), *[(bound,) for bound in bounds])
    column = w.reshape(chosen, (part.shape[axis], *[1] * (x.rank - 1 - axis % x.rank)))
    return w.call("scatter_elements", x, w.broadcast(column, part.shape), part, axis=axis)


@rule("take")
def _take(w: Writer, x: Tensor, indices: Value, *, axis: int | None, mode: str) -> Tensor | None:
    indices = w.scalar(indices)
    if mode == "fast" and isinstance(indices.atom, ir.Constant) and (indices.atom.data < 0).any():
        # TVM would read out of bounds, but its PyTorch importer writes this for `x[-1]`.
        extent = math.prod(x.shape) if axis is None else x.shape[axis]
        indices = w.call("where", w.call("less", indices, 0), indices + extent, indices)
    return None if mode == "nan" else w.call("take", x, indices, axis=axis, mode=mode)


def _coordinates_first(w: Writer, indices: Tensor) -> Tensor:
    return w.transpose(indices, (indices.rank - 1, *range(indices.rank - 1)))


@rule("gather_nd")
def _gather_nd(w: Writer, x: Tensor, indices: Tensor, *, batch_dims: int) -> Tensor:
    return w.call("gather_nd", x, _coordinates_first(w, indices), batch_dims=batch_dims)


@rule("scatter_nd")
def _scatter_nd(
    w: Writer, x: Tensor, indices: Tensor, updates: Tensor, *, reduction: str
) -> Tensor:
    return w.call("scatter_nd", x, _coordinates_first(w, indices), updates, mode=reduction)


@rule("index_tensor")
def _index_tensor(w: Writer, x: Tensor, indices: tuple[Tensor, ...]) -> Tensor:
    return w.call("adv_index", (x, *indices))


@rule("nonzero")
def _nonzero(w: Writer, x: Tensor) -> Tensor:
    return w.call("cast", w.call("transpose", w.call("argwhere", x)), dtype="int64")


@rule("one_hot")
def _one_hot(w: Writer, indices: Tensor, on: Scalar, off: Scalar, **attrs: Any) -> Tensor:
    dtype = w.result_dtype
    values = w.scalar(on, dtype), w.scalar(off, dtype)
    return w.call("one_hot", indices, *values, dtype=dtype, **attrs)


def _triangle(upper: bool, w: Writer, x: Tensor, k: Value) -> Tensor:
    return w.call("trilu", x, w.scalar(k, "int64"), upper=upper)


RULES.update(triu=partial(_triangle, True), tril=partial(_triangle, False))


@rule("full", "full_like")
def _full(w: Writer, like: Value, fill: Value, **_: object) -> Tensor:
    value = w.scalar(fill, w.result_dtype)
    return w.broadcast(value, like if isinstance(like, Shape) else like.shape)


for _name, _fill in (("zeros", 0), ("zeros_like", 0), ("ones", 1), ("ones_like", 1)):
    RULES[_name] = partial(_full, fill=_fill)


@rule("arange")
def arange(w: Writer, start: Scalar, stop: Scalar, step: Scalar, *, dtype: str) -> Tensor:
    bounds = [w.scalar(bound, dtype) for bound in (start, stop, step)]
    return w.call("arange", *bounds, dtype=dtype)


def diagonals(w: Writer, rows: Scalar, columns: Scalar) -> Tensor:
    """A matrix of each element's column less its row."""
    row, column = [arange(w, 0, extent, 1, dtype="int64") for extent in (rows, columns)]
    return column - w.reshape(row, (rows, 1))


@rule("eye")
def _eye(w: Writer, rows: Scalar, columns: Scalar, k: Scalar, **_: object) -> Tensor:
    return w.call("cast", w.call("equal", diagonals(w, rows, columns), k), dtype=w.result_dtype)


@rule("eye_like")
def _eye_like(w: Writer, x: Tensor, k: Scalar, **_: object) -> Tensor:
    return _eye(w, x.shape[0], x.shape[1], k)


@rule("nn.pad")
def _pad(
    w: Writer, x: Tensor, *, pad_width: tuple[int, ...], pad_value: float, pad_mode: str
) -> Tensor | None:
    widths = tuple(zip(pad_width[::2], pad_width[1::2]))
    if pad_mode != "circular":
        mode = "edge" if pad_mode == "replicate" else pad_mode
        return w.call("nn.pad", x, pad_value, pad_width=widths, pad_mode=mode)
    for axis, (extent, (before, after)) in enumerate(zip(x.shape, widths)):
        if before or after:
            positions = arange(w, -before, extent + after, 1, dtype="int64")
            x = w.call("take", x, positions, axis=axis, mode="wrap")
    return x


@rule("nn.pixel_shuffle")
def _pixel_shuffle(w: Writer, x: Tensor, *, upscale_factor: int) -> Tensor:
    *batch, channels, height, width = x.shape
    images = w.reshape(x, (math.prod(batch), channels, height, width))
    spread = w.call("nn.depth_to_space", images, block_size=upscale_factor, mode="CRD")
    size = channels // upscale_factor**2, height * upscale_factor, width * upscale_factor
    return w.reshape(spread, (*batch, *size))
