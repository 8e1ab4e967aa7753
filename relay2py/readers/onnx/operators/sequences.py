"""Sequences and optionals. They exist only while the model is read, so their lengths are fixed."""

from __future__ import annotations

from relay2py.readers.onnx import arrays
from relay2py.readers.onnx.operators.movement import pieces
from relay2py.readers.onnx.table import Node, Subgraph, Value, converts
from relay2py.readers.onnx.writer import (
    Tensor,
    need,
)

_LIMITS = "The length and the position are constant."
_FIXED = "Whether it holds a value is known before the model runs."


def _position(items: list[Tensor], given: Tensor | None, default: int, extra: int = 0) -> int:
    need(not given or given.size == 1, "its position must be one number")
    position = given.writer.ints(given, "position")[0] if given else default
    need(
        -len(items) <= position < len(items) + extra,
        f"position {position} is outside {len(items)} items",
    )
    return position + len(items) * (position < 0)


@converts("SequenceConstruct", "SequenceEmpty")
def construct(node: Node, *items: Tensor, dtype: int = 0) -> list[Tensor]:
    """A sequence takes its dtype from what is put in it."""
    return list(items)


@converts("SequenceAt", limits=_LIMITS)
def at(node: Node, items: list[Tensor], position: Tensor) -> Tensor:
    return items[_position(items, position, 0)]


@converts("SequenceInsert", limits=_LIMITS)
def insert(
    node: Node, items: list[Tensor], item: Tensor, position: Tensor | None = None
) -> list[Tensor]:
    place = _position(items, position, len(items), extra=1)
    return [*items[:place], item, *items[place:]]


@converts("SequenceErase", limits=_LIMITS)
def erase(node: Node, items: list[Tensor], position: Tensor | None = None) -> list[Tensor]:
    place = _position(items, position, -1)
    return items[:place] + items[place + 1 :]


@converts("SequenceLength")
def length(node: Node, items: list[Tensor]) -> Tensor:
    return node.w.scalar(len(items))


@converts("SequenceMap")
def map_(
    node: Node, items: list[Tensor], *others: Tensor | list[Tensor], body: Subgraph
) -> tuple[list[Tensor], ...]:
    columns = [other if isinstance(other, list) else [other] * len(items) for other in others]
    need(all(len(column) == len(items) for column in columns), "its sequences differ in length")
    rows = [body(*args) for args in zip(items, *columns)]
    return tuple(map(list, zip(*rows))) or ([],) * len(node.outputs)


@converts("ConcatFromSequence")
def concatenate(node: Node, items: list[Tensor], *, axis: int, new_axis: int) -> Tensor:
    need(items, "its sequence is empty")
    return arrays.stack(items, axis) if new_axis else arrays.concatenate(items, axis)


@converts("SplitToSequence", limits="The number of parts is constant.")
def split(
    node: Node, x: Tensor, sizes: Tensor | None = None, *, axis: int, keepdims: int
) -> list[Tensor]:
    axis = x.axis(axis)
    if sizes and sizes.rank:
        return pieces(x, axis, node.w.dims(sizes, signed=False))
    each, extent = node.w.ints(sizes, "split")[0] if sizes else 1, int(x.shape[axis])
    need(each > 0, f"it cannot make parts of {each}")
    parts = pieces(x, axis, [min(each, extent - start) for start in range(0, extent, each)])
    return (
        parts if sizes or keepdims else [p.reshape(*arrays.replaced(p.shape, axis)) for p in parts]
    )


@converts("Optional", limits=_FIXED)
def optional(node: Node, value: Value = None, *, type: object = None) -> tuple[Value]:
    return (value,)


@converts("OptionalHasElement", limits=_FIXED)
def has_element(node: Node, value: Value = None) -> Tensor:
    return node.w.constant(value is not None)


@converts("OptionalGetElement", limits=_FIXED)
def get_element(node: Node, value: Value) -> tuple[Value]:
    need(value is not None, "its optional is empty")
    return (value,)
