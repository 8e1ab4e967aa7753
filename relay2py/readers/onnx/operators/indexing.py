"""Reading and writing at positions that a tensor holds, and finding such positions."""

from __future__ import annotations

from dataclasses import replace

from relay2py.ir import Dim
from relay2py.readers.onnx import arrays
from relay2py.readers.onnx.quantities import Dequantised
from relay2py.readers.onnx.table import Node, converts, one_of
from relay2py.readers.onnx.writer import (
    Tensor,
    as_relay,
    need,
)

_REDUCTIONS = {"none": "update", "add": "add", "mul": "mul", "max": "max", "min": "min"}


@converts("Gather")
def gather(node: Node, x: Tensor, indices: Tensor, *, axis: int) -> Tensor:
    axis = x.axis(axis)
    positions = arrays.from_front(indices, x.shape[axis])
    if isinstance(x, Dequantised) and x.source.is_per_tensor:  # As of a table of embeddings.
        return replace(x.source, steps=arrays.take(x.source.steps, positions, axis)).real()
    return arrays.take(x, positions, axis)


@converts("GatherElements")
def gather_elements(node: Node, x: Tensor, indices: Tensor, *, axis: int) -> Tensor:
    axis = x.axis(axis)
    return x.call("gather", arrays.from_front(indices, x.shape[axis]), axis=axis)


def _coordinates(x: Tensor, indices: Tensor, first: int = 0) -> Tensor:
    """Points into the axes of `x` from `first` on, with their coordinates along axis 0."""
    need(indices.rank > first, f"its indices must have more than {first} axes")
    count = int(indices.shape[-1])
    need(first + count <= x.rank, f"{count} coordinates are too many for {as_relay(x.type)}")
    extents = x.writer.vector(x.shape[first : first + count])
    return arrays.move_axis(arrays.from_front(indices, extents), -1, 0)


@converts("GatherND")
def gather_nd(node: Node, x: Tensor, indices: Tensor, *, batch_dims: int = 0) -> Tensor:
    return x.call("gather_nd", _coordinates(x, indices, batch_dims), batch_dims=batch_dims)


@converts("Scatter", "ScatterElements")
def scatter_elements(
    node: Node, x: Tensor, indices: Tensor, updates: Tensor, *, axis: int, reduction: str = "none"
) -> Tensor:
    one_of("reduction", reduction, *_REDUCTIONS)
    positions = arrays.from_front(indices, x.shape[x.axis(axis)])
    return x.call(
        "scatter_elements", positions, updates, axis=x.axis(axis), reduction=_REDUCTIONS[reduction]
    )


@converts("ScatterND")
def scatter_nd(
    node: Node, x: Tensor, indices: Tensor, updates: Tensor, *, reduction: str = "none"
) -> Tensor:
    one_of("reduction", reduction, *_REDUCTIONS)
    return x.call("scatter_nd", _coordinates(x, indices), updates, mode=_REDUCTIONS[reduction])


@converts("TensorScatter")
def tensor_scatter(
    node: Node, cache: Tensor, update: Tensor, starts: Tensor | None = None, *, mode: str, axis: int
) -> Tensor:
    one_of("mode", mode, "linear", "circular")
    axis = cache.axis(axis)
    need(axis > 0 and update.rank == cache.rank, "it needs a batch axis, and inputs of one rank")
    places = arrays.along(arrays.iota(node.w, update.shape[axis]), axis, cache.rank)
    places = places + arrays.along(starts, 0, cache.rank) if starts else places
    places = places.call("floor_mod", cache.shape[axis]) if mode == "circular" else places
    return cache.call("scatter_elements", arrays.expand(places, update.shape), update, axis=axis)


def _true_places(vector: Tensor) -> Tensor:
    return arrays.flatten(vector.call("argwhere")).cast("int64")


@converts("NonZero")
def non_zero(node: Node, x: Tensor) -> Tensor:
    if not x.rank:
        return arrays.full(node.w, (0, _true_places(x.reshape(1)).size), 0, "int64")
    return x.call("argwhere").transpose(1, 0).cast("int64")


@converts("Compress")
def compress(node: Node, x: Tensor, condition: Tensor, *, axis: int | None = None) -> Tensor:
    need(condition.rank == 1, "its condition must be a vector")
    return arrays.take(arrays.flatten(x) if axis is None else x, _true_places(condition), axis or 0)


@converts("TopK")
def top_k(
    node: Node,
    x: Tensor,
    count: Tensor | None = None,
    *,
    axis: int,
    k: Dim = 0,
    largest: int = 1,
    sorted: int = 1,
) -> tuple[Tensor, Tensor]:
    """The order is free where `sorted` is 0."""
    axis, k = x.axis(axis), node.w.extent(count) if count else k
    need((k <= x.shape[axis]) != 0, f"k={k} is more than the {x.shape[axis]} elements of the axis")
    order = x.call("argsort", axis=axis, is_ascend=not largest, dtype="int64")
    places = arrays.narrow(order, axis, 0, k)
    return x.call("gather", places, axis=axis), places


@converts("Unique", limits="With `axis`, the other extents are fixed.")
def unique(node: Node, x: Tensor, *, sorted: int, axis: int | None = None) -> tuple[Tensor, ...]:
    w = node.w
    x, axis = (arrays.flatten(x), 0) if axis is None else (x, x.axis(axis))
    rows = arrays.flatten(arrays.move_axis(x, axis, 0), 1)
    count, width = rows.shape[0], int(rows.shape[1])
    order = arrays.iota(w, count)
    for column in reversed(range(width)):  # Stable sorts, the least significant first.
        keys = arrays.take(arrays.take(rows, column, 1), order, 0)
        order = arrays.take(order, keys.call("argsort", dtype="int64"), 0)
    ranked = arrays.take(rows, order, 0)
    before = ranked.call("take", arrays.iota(w, count) - 1, axis=0, mode="clip")
    opens = ranked.call("not_equal", before).call("any", axis=(1,)) | arrays.iota(w, count).equals(
        0
    )
    starts = _true_places(opens)
    first = arrays.take(order, starts, 0)
    ends = arrays.narrow(arrays.concatenate([starts, w.vector([count])], 0), 0, 1, starts.size)
    groups = opens.cast("int64").call("cumsum", axis=0) - 1
    inverse, counts = arrays.take(groups, order.call("argsort", dtype="int64"), 0), ends - starts
    if not sorted:
        by_first = first.call("argsort", dtype="int64")
        first, counts = arrays.take(first, by_first, 0), arrays.take(counts, by_first, 0)
        inverse = arrays.take(by_first.call("argsort", dtype="int64"), inverse, 0)
    return arrays.take(x, first, axis), first, inverse, counts
