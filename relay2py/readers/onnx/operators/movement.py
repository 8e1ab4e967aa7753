"""Operators that rearrange a tensor by its shape alone."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import TypeAlias

from relay2py.ir import Dim, dims
from relay2py.readers.onnx import arrays
from relay2py.readers.onnx.quantities import source_of
from relay2py.readers.onnx.table import Node, Value, converts, one_of
from relay2py.readers.onnx.writer import (
    Tensor,
    is_static,
    need,
)

Ints: TypeAlias = Sequence[int]


def _distinct_axes(x: Tensor, given: Tensor | Ints, *, new: bool = False) -> list[int]:
    listed = x.writer.ints(given, "axes")
    axes = [x.axis(axis, extra=len(listed) * new) for axis in listed]
    need(len(set(axes)) == len(axes), f"axes={list(listed)} names an axis twice")
    return axes


@converts("Identity")
def identity(node: Node, x: Value) -> tuple[Value]:
    return (x,)


@converts("Reshape")
def reshape(node: Node, x: Tensor, shape: Tensor, *, allowzero: int = 0) -> Tensor:
    extents = node.w.dims(shape)
    need(all(n >= -1 for n in extents if isinstance(n, int)), "an extent must be -1 or more")
    if is_static(*extents):
        return x.call("reshape", newshape=extents, allowzero=allowzero)
    return x.call("dyn.reshape", shape, allowzero=allowzero)


@converts("Flatten")
def flatten(node: Node, x: Tensor, *, axis: int) -> Tensor:
    return arrays.flatten(x, axis if axis == x.rank else x.axis(axis))


@converts("Squeeze", limits="`axes` is constant, and is given if an extent is open.")
def squeeze(node: Node, x: Tensor, listed: Tensor | None = None, *, axes: Ints = ()) -> Tensor:
    dropped = _distinct_axes(x, listed or axes)
    if not dropped:
        need(x.type.is_static, "without axes, its rank would be known only at run time")
        return x.reshape(*[extent for extent in x.shape if extent != 1])
    if all(x.shape[axis] == 1 for axis in dropped):
        return x.reshape(*[extent for axis, extent in enumerate(x.shape) if axis not in dropped])
    return x.call("squeeze", axis=dropped)


@converts("Unsqueeze", limits="`axes` is constant.")
def unsqueeze(node: Node, x: Tensor, listed: Tensor | None = None, *, axes: Ints = ()) -> Tensor:
    shape = list(x.shape)
    for axis in sorted(_distinct_axes(x, listed or axes, new=True)):
        shape.insert(axis, 1)
    return x.reshape(*shape)


@converts("Transpose")
def transpose(node: Node, x: Tensor, *, perm: Ints | None = None) -> Tensor:
    order = list(range(x.rank))[::-1] if perm is None else perm
    need(sorted(order) == list(range(x.rank)), f"perm={list(order)} is no order of {x.rank} axes")
    source = source_of(x)
    if source and source.steps.data is not None:  # A quantised weight stays one.
        return source.transposed(*order).real()
    return x.transpose(*order)


@converts("Concat")
def concat(node: Node, *parts: Tensor, axis: int) -> Tensor:
    # Exporters start a cache from an empty vector, whatever the rank of what they join to it.
    return arrays.concatenate([part for part in parts if part.shape != (0,)] or parts, axis)


def pieces(x: Tensor, axis: int, lengths: Sequence[Dim]) -> list[Tensor]:
    whole = sum(lengths)
    need(dims.equal(whole, x.shape[axis]) != 0, f"the parts add up to {whole}, not {x.shape[axis]}")
    x = x.reshape(*arrays.replaced(x.shape, axis, whole))  # Which checks that at run time.
    starts = itertools.accumulate([0, *lengths])
    return [arrays.narrow(x, axis, start, length) for start, length in zip(starts, lengths)]


@converts("Split")
def split_(
    node: Node,
    x: Tensor,
    listed: Tensor | None = None,
    *,
    axis: int = 0,
    split: Ints = (),
    num_outputs: int = 0,
) -> tuple[Tensor, ...]:
    axis, count = x.axis(axis), len(node.outputs)
    lengths: Sequence[Dim] = node.w.dims(listed, signed=False) if listed else split
    if not lengths and num_outputs:
        each = (x.shape[axis] + num_outputs - 1) // num_outputs
        lengths = [*[each] * (num_outputs - 1), x.shape[axis] - each * (num_outputs - 1)]
    lengths = lengths or [x.shape[axis] // count] * count
    need(len(lengths) == count, f"it has {count} outputs for {len(lengths)} parts")
    return tuple(pieces(x, axis, lengths))


@converts("Slice", limits="`axes` is constant.")
def slice_(
    node: Node,
    x: Tensor,
    first: Tensor | None = None,
    last: Tensor | None = None,
    listed: Tensor | None = None,
    steps: Tensor | None = None,
    *,
    starts: Sequence[Dim] = (),
    ends: Sequence[Dim] = (),
    axes: Ints = (),
) -> Tensor:
    if first and last:
        starts, ends = node.w.dims(first), node.w.dims(last)
    chosen = _distinct_axes(x, listed or axes or range(len(starts)))
    strides = node.w.dims(steps) if steps else (1,) * len(starts)
    need(len(starts) == len(ends) == len(chosen) == len(strides), "its lists differ in length")
    bounds = {}
    for axis, start, end, step in zip(chosen, starts, ends, strides):
        if (step >= 0) != 1 and (start >= -1) != 1:
            # Going backwards from before the first element takes that element; Python takes none.
            start = dims.maximum(start, -x.shape[axis])
        bounds[axis] = start, end, step
    return arrays.sliced(x, bounds)


@converts("Expand")
def expand(node: Node, x: Tensor, shape: Tensor) -> Tensor:
    return arrays.expand(x, node.w.dims(shape, signed=False))


@converts("Tile")
def tile(node: Node, x: Tensor, repeats: Tensor) -> Tensor:
    counts = node.w.dims(repeats, signed=False)
    need(len(counts) == x.rank, f"it has {len(counts)} repeats for {x.rank} axes")
    if all(count == 1 for count in counts):
        return x
    return x.call("tile", reps=counts) if is_static(*counts) else x.call("dyn.tile", repeats)


def _repeating_pad(x: Tensor, axis: int, before: Dim, after: Dim, mode: str) -> Tensor:
    """Padding that may go round the data more than once."""
    extent = x.shape[axis]
    places = arrays.iota(x.writer, extent + before + after) - before
    if mode == "wrap":
        return arrays.take(x, places.call("floor_mod", extent), axis)
    period = dims.maximum(2 * extent - 2, 1)
    phase = places.call("floor_mod", period)
    return arrays.take(x, phase.call("minimum", x.writer.scalar(period) - phase), axis)


@converts("Pad", limits="`axes` is constant.")
def pad(
    node: Node,
    x: Tensor,
    listed: Tensor | None = None,
    fill: Tensor | None = None,
    axes: Tensor | None = None,
    *,
    mode: str,
    pads: Sequence[Dim] = (),
    value: float = 0.0,
) -> Tensor:
    one_of("mode", mode, "constant", "edge", "reflect", "wrap")
    pads, chosen = node.w.dims(listed) if listed else pads, _distinct_axes(x, axes or range(x.rank))
    need(len(pads) == 2 * len(chosen), f"it has {len(pads)} pads for {len(chosen)} axes")
    given = dict(zip(chosen, zip(pads, pads[len(chosen) :])))
    widths = [given.get(axis, (0, 0)) for axis in range(x.rank)]
    if mode == "constant":
        return arrays.pad(x, widths, fill.reshape() if fill and fill.size != 0 else value)
    # What a negative width removes is not there to be repeated.
    x = arrays.pad(x, [(dims.minimum(a, 0), dims.minimum(b, 0)) for a, b in widths])
    widths = [(dims.maximum(a, 0), dims.maximum(b, 0)) for a, b in widths]
    fits = all(pair == (0, 0) or (dims.maximum(*pair) < n) == 1 for pair, n in zip(widths, x.shape))
    if mode == "edge" or (mode == "reflect" and fits):
        return arrays.pad(x, widths, mode=mode)
    for axis, pair in enumerate(widths):
        x = x if pair == (0, 0) else _repeating_pad(x, axis, *pair, mode)
    return x


@converts("DepthToSpace")
def depth_to_space(node: Node, x: Tensor, *, blocksize: int, mode: str = "DCR") -> Tensor:
    return x.call("nn.depth_to_space", block_size=blocksize, mode=mode)


@converts("SpaceToDepth")
def space_to_depth(node: Node, x: Tensor, *, blocksize: int, mode: str = "DCR") -> Tensor:
    one_of("mode", mode, "DCR", "CRD")
    need(x.rank == 4 and blocksize > 0, "it needs an input of 4 axes and a positive blocksize")
    batch, channels, height, width = x.shape
    rows, columns = height // blocksize, width // blocksize
    blocks = x.reshape(batch, channels, rows, blocksize, columns, blocksize)
    order = (0, 3, 5, 1, 2, 4) if mode == "DCR" else (0, 1, 3, 5, 2, 4)
    return blocks.transpose(*order).reshape(batch, channels * blocksize**2, rows, columns)


@converts("ReverseSequence")
def reverse_sequence(
    node: Node, x: Tensor, lengths: Tensor, *, batch_axis: int, time_axis: int
) -> Tensor:
    return x.call("reverse_sequence", lengths, seq_axis=time_axis, batch_axis=batch_axis)
