"""Moving spatial blocks into the channels or the batch, and back: a transpose between reshapes."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, Literal, TypeAlias

import numpy as np

from relay2py.ir import Constant, Dim, dims
from relay2py.ops.attributes import Ints
from relay2py.ops.padding import Widths, require_pairs
from relay2py.ops.positions import require_extents, require_rank
from relay2py.ops.reshape import reshaped
from relay2py.ops.slicing import cropped
from relay2py.ops.table import Builder, Operand, define_macro, require

ImageLayout: TypeAlias = Literal["NCHW", "NHWC"]


def _rearranged(
    builder: Builder,
    data: Operand,
    parts: Sequence[Dim],
    order: Sequence[int],
    shape: Sequence[Dim],
) -> Operand:
    moved = builder.call("transpose", reshaped(builder, data, parts), axes=tuple(order))
    return reshaped(builder, moved, shape)


def _regrouped(
    builder: Builder, data: Operand, extents: dict[str, Dim], old: Sequence[str], new: Sequence[str]
) -> Operand:
    """Each string is an axis, made of the parts that its letters name, the outermost first."""
    old_shape, new_shape = (
        [math.prod(extents[part] for part in axis) for axis in axes] for axes in (old, new)
    )
    whole = cropped(builder, data, old_shape)  # Relay drops what does not fill a block.
    parts = "".join(old)
    order = [parts.index(part) for part in "".join(new)]
    return _rearranged(builder, whole, [extents[part] for part in parts], order, new_shape)


def _image(data: Any, block_size: int, layout: str) -> dict[str, Dim]:
    """The extents by their letters, with `y` and `x` for the rows and columns of a block."""
    require_rank(data.type, [4], "the data", 0)
    require(block_size > 0, f"block_size must be positive, not {block_size}")
    return dict(zip(layout, data.type.shape), y=block_size, x=block_size)


def _in_space(layout: str) -> list[str]:
    return [{"H": "Hy", "W": "Wx"}.get(axis, axis) for axis in layout]


def _in_depth(layout: str, mode: str) -> list[str]:
    channels = "yxC" if mode == "DCR" else "Cyx"
    return [channels if axis == "C" else axis for axis in layout]


def depth_to_space(
    builder: Builder,
    data: Operand,
    *,
    block_size: int = 1,
    layout: ImageLayout = "NCHW",
    mode: str = "DCR",  # Relay takes any other to mean CRD.
) -> Operand:
    extents = _image(data, block_size, layout)
    extents["C"] //= block_size**2
    return _regrouped(builder, data, extents, _in_depth(layout, mode), _in_space(layout))


def space_to_depth(
    builder: Builder,
    data: Operand,
    *,
    block_size: int = 1,
    layout: ImageLayout = "NCHW",
    mode: str = "DCR",  # Relay accepts any, and always uses DCR.
) -> Operand:
    extents = _image(data, block_size, layout)
    extents["H"] //= block_size
    extents["W"] //= block_size
    return _regrouped(builder, data, extents, _in_space(layout), _in_depth(layout, "DCR"))


def _check_blocks(data: Any, block_shape: Ints, widths: Widths, name: str) -> None:
    fits = len(block_shape) < data.type.rank and all(block > 0 for block in block_shape)
    require(fits, f"block_shape must be at most {data.type.rank - 1} positive numbers", arg=0)
    require_pairs(widths, len(block_shape), name)
    for pair in widths:
        require_extents(pair, name)


def _batch_order(count: int, rank: int) -> list[int]:
    """From (batch, outer, block, outer, block, ...) to (blocks..., batch, outers..., ...)."""
    end = 2 * count + 1
    return [*range(2, end, 2), 0, *range(1, end, 2), *range(end, rank + count)]


def space_to_batch_nd(
    builder: Builder,
    data: Operand,
    *,
    block_shape: Ints = (1, 1),
    paddings: Widths,
    pad_value: float = 0.0,
) -> Operand:
    _check_blocks(data, block_shape, paddings, "paddings")
    count, rank = len(block_shape), data.type.rank
    widths = ((0, 0), *paddings, *[(0, 0)] * (rank - count - 1))
    padded = builder.call("nn.pad", data, Constant(np.array(pad_value)), pad_width=widths)
    batch, *spatial = padded.type.shape
    parts, outer, rest = [batch], [], spatial[count:]
    for extent, block in zip(spatial, block_shape):
        message = f"padded extent {extent} does not divide into blocks of {block}"
        require(dims.equal(extent % block, 0), message, arg=0)
        outer.append(extent // block)
        parts += [outer[-1], block]
    shape = [batch * math.prod(block_shape), *outer, *rest]
    return _rearranged(builder, padded, parts + rest, _batch_order(count, rank), shape)


def batch_to_space_nd(
    builder: Builder, data: Operand, *, block_shape: Ints = (1, 1), crops: Widths
) -> Operand:
    _check_blocks(data, block_shape, crops, "crops")
    count, blocks = len(block_shape), math.prod(block_shape)
    batch, *spatial = data.type.shape
    require(dims.equal(batch % blocks, 0), f"batch {batch} does not divide by {blocks}", arg=0)
    grown = [extent * block for extent, block in zip(spatial, block_shape)]
    kept = [extent - before - after for extent, (before, after) in zip(grown, crops)]
    require_extents(kept, "the cropped shape")
    order = np.argsort(_batch_order(count, data.type.rank)).tolist()
    batch, rest = batch // blocks, spatial[count:]
    whole = _rearranged(
        builder, data, [*block_shape, batch, *spatial], order, [batch, *grown, *rest]
    )
    return cropped(builder, whole, [batch, *kept, *rest], [0, *[before for before, _ in crops]])


define_macro("nn.depth_to_space", depth_to_space)
define_macro("nn.space_to_depth", space_to_depth)
define_macro("nn.space_to_batch_nd", space_to_batch_nd)
define_macro("nn.batch_to_space_nd", batch_to_space_nd)
