"""Loops, written as closures that end by calling themselves, which become Python's `while`."""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Callable, Sequence
from typing import TypeAlias

from relay2py import ir
from relay2py.readers.onnx import arrays
from relay2py.readers.onnx.writer import (
    Tensor,
    Writer,
    as_relay,
    need,
)

# From the number of a turn and the state: the next state, and this turn's rows of the stacks.
Body: TypeAlias = Callable[[Tensor, list[Tensor]], tuple[list[Tensor], list[Tensor]]]

COUNTER = ir.TensorType((), "int64")
# Rows gather in a short stack that joins the long one when it has this many, so that a turn does
# not copy all the rows before it.
CHUNK = 32


def packed(values: Sequence[Tensor]) -> ir.Tuple:
    return ir.Tuple(tuple(value.atom for value in values))


def unpacked(w: Writer, value: ir.Value, types: Sequence[ir.Type]) -> list[Tensor]:
    whole = w.bind(value, ir.TupleType(tuple(types)))
    return [w.tensor(w.bind(ir.Field(whole, i), t), w.in_scope(t)) for i, t in enumerate(types)]


def either(a: ir.TensorType, b: ir.TensorType, what: str) -> ir.TensorType:
    """The type of a value that has one type or the other, with `?` where they differ."""
    fits = (a.rank, a.dtype) == (b.rank, b.dtype)
    need(fits, f"{what} must keep one rank and dtype, but is {as_relay(a)} and {as_relay(b)}")
    return ir.TensorType(tuple(m if m == n else ir.ANY for m, n in zip(a.shape, b.shape)), a.dtype)


def loosened(value: Tensor, type_: ir.Type) -> Tensor:
    """`value` under a type that may say less of its shape."""
    if as_relay(value.type) == as_relay(type_):
        return value
    return value.writer.tensor(value.writer.bind(value.atom, type_), value.type)


def choose(condition: Tensor, *branches: Callable[[], Sequence[Tensor]]) -> list[Tensor]:
    """The results of the first branch if `condition` holds, and otherwise of the second."""
    w, written = condition.writer, []
    for branch in branches:
        with w.nested() as bindings:
            written.append((bindings, branch()))
    first, second = (results for _, results in written)
    need(len(first) == len(second), "its branches differ in their number of outputs")
    types = [either(a.type, b.type, "each output") for a, b in zip(first, second)]
    blocks = []
    for bindings, results in written:
        with w.nested() as last:
            result = packed(list(map(loosened, results, types)))
        blocks.append(ir.Block((*bindings, *last), result))
    return unpacked(w, ir.If(condition.atom, *blocks), types)


def _parameters(w: Writer, types: Sequence[ir.Type], names: Sequence[str] = ()) -> list[Tensor]:
    named = zip(types, itertools.chain(names, itertools.repeat("")))
    return [w.tensor(ir.Var(name, as_relay(type_)), w.in_scope(type_)) for type_, name in named]


def _turn(
    w: Writer, body: Body, turn: Tensor, state: list[Tensor]
) -> tuple[list[Tensor], list[Tensor]]:
    w.iterations.append(turn)
    try:
        return body(turn, state)
    finally:
        w.iterations.pop()


def _settled(
    w: Writer, body: Body, state: Sequence[Tensor]
) -> tuple[list[ir.TensorType], list[ir.TensorType]]:
    """The types of the state and of the rows, from trial turns: extents that change are opened."""
    types = [value.type for value in state]
    while True:
        with w.nested():
            turn, *params = _parameters(w, [COUNTER, *types])
            after, rows = _turn(w, body, turn, params)
        need(len(after) == len(types), "its body gives too few outputs")
        wider = [either(old, new.type, "a carried value") for old, new in zip(types, after)]
        if wider == types:
            return types, [row.type for row in rows]
        types = wider


def loop(
    w: Writer,
    body: Body,
    state: Sequence[Tensor],
    count: Tensor | None,
    *,
    names: Sequence[str] = (),
    conditional: bool = False,
) -> tuple[list[Tensor], list[Tensor]]:
    """The last state, and the rows of all turns stacked.

    It stops after `count` turns, and if it is `conditional`, once the state's first value is false.
    `names` are for the state's variables.
    """
    types, row_types = _settled(w, body, state)
    is_known = all(w.can_compute(extent) for row in row_types for extent in row.shape)

    def stacking(turn: Tensor, current: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        after, rows = body(turn, current[: len(types)])
        if is_known:
            return after, [arrays.unsqueeze(row, 0) for row in rows]
        # Only a turn knows the shapes of its rows. So the stacks are flat, and those are carried.
        shapes = [w.vector((w.extent(turn) + 1, *row.shape)) for row in rows]
        return after + shapes, list(map(arrays.flatten, rows))

    if is_known:
        empty = [arrays.full(w, (0, *row.shape), 0, row.dtype) for row in row_types]
        return _write_loop(w, stacking, state, types, empty, count, names, conditional)
    empty = [arrays.full(w, (0,), 0, row.dtype) for row in row_types]
    shapes = [
        w.vector([0, *[n if w.can_compute(n) else 0 for n in row.shape]]) for row in row_types
    ]
    carried = types + [shape.type for shape in shapes]
    last, flat = _write_loop(
        w, stacking, [*state, *shapes], carried, empty, count, names, conditional
    )
    stacks = []
    for values, shape, row in zip(flat, last[len(types) :], row_types):
        turns, *found = w.dims(shape, signed=False)
        stacks.append(
            values.reshape(turns, *[n if w.can_compute(n) else m for n, m in zip(row.shape, found)])
        )
    return last[: len(types)], stacks


def _write_loop(
    w: Writer,
    body: Body,
    state: Sequence[Tensor],
    types: list[ir.TensorType],
    empty: list[Tensor],
    count: Tensor | None,
    names: Sequence[str],
    conditional: bool,
) -> tuple[list[Tensor], list[Tensor]]:
    """Each turn's rows are joined to the stacks along axis 0. Those start as `empty`."""
    stacks = [ir.TensorType((ir.ANY, *stack.shape[1:]), stack.dtype) for stack in empty]
    carried, results = [COUNTER, *types, *stacks, *stacks], [*types, *stacks]
    closure, result_type = ir.Var("loop"), as_relay(ir.TupleType(tuple(results)))
    spelled = ["turn", *[*names, *["state"] * len(types)][: len(types)]]
    spelled += ["rows"] * len(stacks) + ["new_rows"] * len(stacks)
    with w.nested() as bindings:
        turn, *params = every = _parameters(w, carried, spelled)
        current, held = params[: len(types)], params[len(types) :]
        long, short = held[: len(stacks)], held[len(stacks) :]
        tests = ([turn < count] if count else []) + (current[:1] if conditional else [])
        need(tests, "it has neither a count nor a condition, so it would never end")
        goes_on = functools.reduce(operator.and_, tests)
        with w.nested() as again:
            after, rows = _turn(w, body, turn, current)
            following = [turn + 1, *after, *_appended(turn, long, short, rows)]
            args = packed(list(map(loosened, following, carried))).fields
            repeated = w.bind(ir.Apply(closure, args), result_type)
        with w.nested() as done:
            last = packed([*current, *_joined(long, short)])
        branches = ir.Block(tuple(again), repeated), ir.Block(tuple(done), last)
        result = w.bind(ir.If(goes_on.atom, *branches), result_type)
    variables = tuple(param.atom for param in every if isinstance(param.atom, ir.Var))
    function = ir.Function(
        variables, ir.Block(tuple(bindings), result), result_type, origin=w.origin
    )
    w.bindings.append(ir.Binding(closure, function, w.origin))
    first = packed(list(map(loosened, [w.scalar(0), *state, *empty, *empty], carried)))
    final = unpacked(w, ir.Apply(closure, first.fields), results)
    return final[: len(types)], final[len(types) :]


def _joined(heads: Sequence[Tensor], tails: Sequence[Tensor]) -> list[Tensor]:
    return [arrays.concatenate(pair, 0) for pair in zip(heads, tails)]


def _appended(
    turn: Tensor, long: list[Tensor], short: list[Tensor], rows: list[Tensor]
) -> list[Tensor]:
    """The long stacks and then the short ones, once they have this turn's rows."""
    if not rows:
        return []
    short = _joined(short, rows)

    def emptied() -> list[Tensor]:
        empty = [arrays.full(turn.writer, (0, *old.shape[1:]), 0, old.dtype) for old in long]
        return _joined(long, short) + empty

    return choose(
        turn.call("bitwise_and", CHUNK - 1).equals(CHUNK - 1), emptied, lambda: long + short
    )
