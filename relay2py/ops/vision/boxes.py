"""What the detection operators share: overlaps, ranking and greedy suppression."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeAlias

from relay2py.ir import FLOATS, INTEGERS, TensorType
from relay2py.ops import arith, kit
from relay2py.ops.arith import unfused
from relay2py.ops.kit import Expr, Extent
from relay2py.ops.lazy import tirx
from relay2py.ops.loops import Buffer, Loops
from relay2py.ops.sorting import stable_order
from relay2py.ops.table import require

Box: TypeAlias = Sequence[Expr]  # The two low coordinates, then the two high ones.


def require_axes(given: TensorType, arg: int, dtypes: Sequence[str], **axes: Extent | None) -> None:
    """Check an input against its named axes, each with its extent, or None if any will do."""
    kit.require_dtype(
        given, dtypes, "a float tensor" if dtypes == FLOATS else " or ".join(dtypes), arg
    )
    listed = ", ".join(name if e is None else f"{name}={e}" for name, e in axes.items())
    message = f"input {arg + 1} must have shape ({listed}), not {given.shape}"
    require(given.rank == len(axes), message, arg=arg)
    for found, wanted in zip(given.shape, axes.values()):
        if wanted is not None:
            require(kit.equal(found, wanted), message, arg=arg)


def require_number(given: TensorType, name: str, arg: int) -> None:
    kit.require_dtype(given, (*FLOATS, *INTEGERS), "a number", arg)
    require(kit.equal(given.size, 1), f"{name} must be a single value, not {given}", arg=arg)


def held(loops: Loops, value: Expr) -> Expr:
    """As `loops.let`, for floats made from indices, on whose bounds TVM's analyser fails."""
    return loops.cell(value).value


def read_number(loops: Loops, single: Buffer, dtype: str) -> Expr:
    return loops.let(arith.cast(single[(kit.index(0),) * len(single.shape)], dtype))


def read_box(loops: Loops, buffer: Buffer, *at: Expr, start: int = 0) -> Box:
    return [loops.let(buffer[(*at, kit.index(start + i))]) for i in range(4)]


def write_row(loops: Loops, buffer: Buffer, at: Sequence[Expr], values: Sequence[Expr]) -> None:
    for column, value in enumerate(values):
        loops.store(buffer, [*at, column], arith.cast(value, str(buffer.dtype)))


def fill(loops: Loops, buffer: Buffer, value: Expr) -> None:
    with loops.grid(kit.shape_of(buffer)) as at:
        loops.store(buffer, at, value)


def upright(loops: Loops, box: Box) -> Box:
    """The box between two opposite corners, whichever they are."""
    return [loops.let(end(box[i], box[i + 2])) for end in (tirx.min, tirx.max) for i in (0, 1)]


def area(box: Box, margin: float = 0.0) -> Expr:
    """A `margin` of 1 counts pixels, with both ends inside."""
    return (box[2] - box[0] + margin) * (box[3] - box[1] + margin)


def overlap(loops: Loops, a: Box, b: Box, margin: float = 0.0) -> Expr:
    """Intersection over union, or 0 if the union has no area."""
    sides = [tirx.min(a[i + 2], b[i + 2]) - tirx.max(a[i], b[i]) + margin for i in (0, 1)]
    # Each product is rounded on its own, since thresholds often meet the ratio exactly.
    shared, first, second = (
        loops.let(unfused(product))
        for product in (
            arith.maximum(sides[0], 0.0) * arith.maximum(sides[1], 0.0),
            area(a, margin),
            area(b, margin),
        )
    )
    union = loops.let(first + second - shared)
    return arith.select(arith.less_equal(union, 0.0), 0.0, shared / union)


def ranked(loops: Loops, count: Extent, score: Callable[[Expr], Expr]) -> Buffer:
    """The positions below `count`, best score first, and in their own order among equals."""
    return stable_order(loops, count, score, descending=True)


class Survivors:
    """The boxes that greedy suppression has kept so far, by their positions."""

    def __init__(self, loops: Loops, capacity: Extent) -> None:
        self._loops = loops
        self.positions = loops.buffer([capacity], "int64", "survivors")
        self._count = loops.cell(0)

    @property
    def count(self) -> Expr:
        return self._count.value

    def add(self, position: Expr) -> None:
        self._loops.store(self.positions, [self.count], position)
        self._count.value += 1

    def allow(self, suppresses: Callable[[Expr], Expr]) -> Expr:
        """Whether `suppresses(position)` is false for every survivor."""
        loops = self._loops
        passed, clear = loops.cell(0), loops.cell(1)
        with loops.as_long_as((passed.value < self.count) & (clear.value > 0)):
            with loops.when(suppresses(loops.let(self.positions[passed.value]))):
                clear.value = 0
            passed.value += 1
        return loops.let(clear.value > 0)


def suppress(
    loops: Loops,
    order: Buffer,
    count: Extent,
    limit: Extent,
    eligible: Callable[[Expr], Expr],
    suppresses: Callable[[Expr, Expr], Expr],
) -> Survivors:
    """Keep up to `limit` eligible boxes, each unless `suppresses(earlier survivor, it)`."""
    survivors = Survivors(loops, count)
    with loops.serial(count) as rank:
        candidate = loops.let(kit.index(order[rank]))
        with loops.when((survivors.count < limit) & eligible(candidate)):  # noqa: SIM117
            with loops.when(survivors.allow(lambda kept: suppresses(kept, candidate))):
                survivors.add(candidate)
    return survivors
