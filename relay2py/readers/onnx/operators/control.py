"""Branches and loops."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from relay2py.readers.onnx import arrays
from relay2py.readers.onnx.loops import choose, loop
from relay2py.readers.onnx.table import Node, Subgraph, Value, converts
from relay2py.readers.onnx.writer import (
    Tensor,
    need,
)

_CARRIED = "Only tensors are carried, and each keeps its rank."


@converts(
    "If", limits="Unless the condition is constant, both branches give tensors of the same ranks."
)
def if_(
    node: Node, condition: Tensor, *, then_branch: Subgraph, else_branch: Subgraph
) -> tuple[Value, ...]:
    test = condition.reshape()
    if test.data is not None:
        return tuple((then_branch if test.data else else_branch).write(()))
    return tuple(choose(test, then_branch, else_branch))


@converts("Loop", limits=_CARRIED)
def loop_(
    node: Node,
    count: Tensor | None = None,
    condition: Tensor | None = None,
    *initial: Value,
    body: Subgraph,
) -> tuple[Tensor, ...]:
    state = [value for value in initial if isinstance(value, Tensor)]
    need(len(state) == len(initial), "it can carry only tensors from one turn to the next")

    def turn(number: Tensor, current: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        goes_on, *results = body(number, *current)
        return [goes_on.reshape(), *results[: len(state)]], results[len(state) :]

    first = condition.reshape() if condition else node.w.constant(True)
    limit = count.reshape() if count else None
    last, stacks = loop(
        node.w,
        turn,
        [first, *state],
        limit,
        names=body.inputs[1:],
        conditional=bool(condition or not count),
    )
    return *last[1:], *stacks


def _each(given: Sequence[int], count: int, name: str) -> Sequence[int]:
    need(len(given) in (0, count), f"{name} must have {count} items")
    return given or (0,) * count


@converts("Scan", limits=f"{_CARRIED} In opset 8, no `sequence_lens`.")
def scan(
    node: Node,
    first: Tensor | None,
    *others: Tensor,
    body: Subgraph,
    num_scan_inputs: int,
    scan_input_axes: Sequence[int] = (),
    scan_input_directions: Sequence[int] = (),
    scan_output_axes: Sequence[int] = (),
    scan_output_directions: Sequence[int] = (),
    directions: Sequence[int] = (),
) -> tuple[Tensor, ...]:
    need(node.version >= 9 or not first, "its input sequence_lens is not supported")
    inputs = (first, *others) if first else others
    need(0 < num_scan_inputs <= len(inputs), f"it does not have {num_scan_inputs} inputs to scan")
    if node.version < 9:
        return _batched_scan(node, inputs, body, num_scan_inputs, directions)
    state, scanned = inputs[:-num_scan_inputs], inputs[-num_scan_inputs:]
    axes = _each(scan_input_axes, len(scanned), "scan_input_axes")
    backwards = _each(scan_input_directions, len(scanned), "scan_input_directions")
    count = scanned[0].shape[scanned[0].axis(axes[0])]
    rows = []
    for x, axis, is_reversed in zip(scanned, axes, backwards):
        x = x.reshape(*arrays.replaced(x.shape, x.axis(axis), count))  # Which checks its length.
        rows.append(arrays.flip(x, axis) if is_reversed else x)

    def turn(number: Tensor, current: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        results = body(*current, *[arrays.take(x, number, axis) for x, axis in zip(rows, axes)])
        return results[: len(state)], results[len(state) :]

    last, stacks = loop(node.w, turn, state, node.w.scalar(count), names=body.inputs[: len(state)])
    places = _each(scan_output_axes, len(stacks), "scan_output_axes")
    prepends = _each(scan_output_directions, len(stacks), "scan_output_directions")
    for stack, axis, is_reversed in zip(stacks, places, prepends):
        whole = stack.reshape(count, *stack.shape[1:])
        last.append(arrays.move_axis(arrays.flip(whole, 0) if is_reversed else whole, 0, axis))
    return tuple(last)


def _batched_scan(
    node: Node, inputs: Sequence[Tensor], body: Subgraph, scanned: int, directions: Sequence[int]
) -> tuple[Tensor, ...]:
    """In opset 8 each input has a batch axis first, and each of its items is scanned apart."""
    batch = inputs[0].shape[inputs[0].axis(0)]

    def item(number: Tensor, _: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        own = [arrays.take(x, number, 0) for x in inputs]
        results = scan(
            replace(node, version=9),
            *own,
            body=body,
            num_scan_inputs=scanned,
            scan_input_directions=directions,
        )
        return [], list(results)

    return tuple(
        x.reshape(batch, *x.shape[1:]) for x in loop(node.w, item, [], node.w.scalar(batch))[1]
    )
