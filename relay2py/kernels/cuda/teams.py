"""Threads of a block that work out one reduction together."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from relay2py.kernels.cuda import scalars
from relay2py.kernels.cuda.code import Value
from relay2py.kernels.cuda.elements import BUSY_THREADS, Index, run_at
from relay2py.kernels.cuda.formulas import size_of, static
from relay2py.kernels.cuda.function import Function, Names
from relay2py.kernels.cuda.integers import Integer
from relay2py.kernels.cuda.routine import THREADS, block_index, blocks_for, thread_index
from relay2py.kernels.inline import Stage
from relay2py.ops import kit
from relay2py.ops.kit import Expr, Extent

WARP = 32
UNROLLED_TERMS = 32  # A thread with no more terms than this has no loop.
TERMS_IN_FLIGHT = 4


@dataclass(frozen=True)
class Fold:
    """A reduction of one or more values together."""

    shape: tuple[Extent, ...]
    extents: tuple[Extent, ...]  # What it reduces over.
    combiner: Expr  # TIR's CommReducer.
    terms: Callable[[Function, Index, Index], list[Value]]

    @staticmethod
    def of(stage: Stage) -> Fold:
        op, reduce = stage.op, stage.op.body[0]

        def terms(function: Function, at: Index, steps: Index) -> list[Value]:
            names = function.bind([*op.axis, *reduce.axis], [*at, *steps])
            return [function.value(source, names) for source in reduce.source]

        assert int(reduce.condition) and not any(int(axis.dom.min) for axis in reduce.axis)
        extents = tuple([static(axis.dom.extent) for axis in reduce.axis])
        return Fold(stage.type.shape, extents, reduce.combiner, terms)

    @property
    def dtypes(self) -> list[str]:
        return [kit.dtype_of(start) for start in self.combiner.identity_element]

    @property
    def is_ordered(self) -> bool:
        """Whether terms must meet in their order, as those of argmax must to break ties."""
        return len(self.dtypes) > 1

    def combine(self, function: Function, a: Sequence[Value], b: Sequence[Value]) -> list[Value]:
        names: Names = dict(zip([*self.combiner.lhs, *self.combiner.rhs], [*a, *b]))
        return [function.value(result, names) for result in self.combiner.result]


def team_size(tasks: int, steps: int, *, adjoining: bool) -> int:
    """Members of an `adjoining` team read neighbours in memory; otherwise its neighbours do."""
    size, most = 1, THREADS if adjoining else max(WARP, THREADS // _power_of_two(tasks))
    while adjoining and size < min(WARP, steps // 2 + 1):
        size *= 2
    while size < most and tasks * size < BUSY_THREADS and steps > size * TERMS_IN_FLIGHT:
        size *= 2
    return size


def _power_of_two(least: int) -> int:
    return 1 << (least - 1).bit_length()


class Team:
    """`parts` teams share each task, in different blocks.

    Threads beyond the last task repeat it, since every thread of a block must reach each barrier.
    `has_task` is false for them.
    """

    def __init__(
        self, function: Function, tasks: Extent, size: int, *, adjoining: bool, parts: int = 1
    ) -> None:
        self.function, self.size, self.parts = function, size, parts
        code, teams = function.code, THREADS // size
        self.blocks = blocks_for(tasks, teams) * parts
        self.spacing = 1 if adjoining else teams  # Of its members, among the block's threads.
        sides = [teams, size] if adjoining else [size, teams]
        place = code.unravel(thread_index(function), function.extents(sides))
        slot, self.member = place if adjoining else place[::-1]
        group, self.part = code.unravel(
            block_index(function, self.blocks), function.extents([blocks_for(tasks, teams), parts])
        )
        task, count = group * teams + slot, function.index(tasks, {})
        self.has_task = scalars.compare(code, "<", task, count)
        self.task = code.integer(str(code.minimum(task, count - 1)), 0, count.high - 1)

    def share(self, extents: Sequence[Extent], run: int) -> Iterator[list[Index]]:
        """This thread's runs of indices into `extents`. Statements may be inside a loop."""
        function, everyone = self.function, self.size * self.parts
        first, runs = self.part * self.size + self.member, size_of(extents) // run
        is_even = isinstance(runs, int) and runs % everyone == 0
        if is_even and runs * run <= UNROLLED_TERMS * everyone:
            for start in range(0, runs, everyone):
                yield run_at(function, first + start, run, extents)
            return
        with function.code.loop(function.index(runs, {}), first, everyone, TERMS_IN_FLIGHT) as step:
            yield run_at(function, step, run, extents)

    def _stretch(self, fold: Fold) -> tuple[Integer, Integer]:
        """The number of terms, and how many in a row each member of an ordered fold takes."""
        length = self.function.index(size_of(fold.extents), {})
        return length, self.function.code.ceil_divide(length, self.size)

    def _in_order(self, fold: Fold) -> Iterator[list[Index]]:
        code, (length, stretch) = self.function.code, self._stretch(fold)
        first = code.multiply(self.member, stretch)
        with code.loop(code.minimum(first + stretch, length), first, 1, TERMS_IN_FLIGHT) as step:
            yield run_at(self.function, step, 1, fold.extents)

    def reduce(self, fold: Fold, places: Sequence[Index], run: int) -> list[list[Value]]:
        """The results at `places`, which every member gets. It reads terms `run` at a time."""
        function, code, dtypes = self.function, self.function.code, fold.dtypes
        starts = [function.value(start, {}) for start in fold.combiner.identity_element]
        cells = [[code.name("total") for _ in dtypes] for _ in places]
        for own in cells:
            for cell, dtype, start in zip(own, dtypes, starts):
                code.line(f"{scalars.HELD[dtype]} {cell} = {start};")

        def contents(own: list[str]) -> list[Value]:
            return [scalars.named(code, c, dtype, pure=False) for c, dtype in zip(own, dtypes)]

        for steps in self._in_order(fold) if fold.is_ordered else self.share(fold.extents, run):
            for at, own in zip(places, cells):
                totals = contents(own)
                for step in steps:
                    totals = fold.combine(function, totals, fold.terms(function, at, step))
                for cell, total in zip(own, totals):
                    code.line(f"{cell} = {total};")
        return [self._across_members(fold, contents(own)) for own in cells]

    def _across_members(self, fold: Fold, totals: list[Value]) -> list[Value]:
        code = self.function.code
        for distance in [1 << level for level in range(self.size.bit_length() - 1)]:
            calls = [f"exchange<{distance * self.spacing}>({scalars.typed(t)})" for t in totals]
            others = [scalars.named(code, c, d, pure=False) for c, d in zip(calls, fold.dtypes)]
            if fold.is_ordered:
                totals = self._join_in_order(fold, distance, totals, others)
            else:
                totals = fold.combine(self.function, totals, others)
        return totals

    def _join_in_order(
        self, fold: Fold, distance: int, own: list[Value], other: list[Value]
    ) -> list[Value]:
        code, (length, stretch) = self.function.code, self._stretch(fold)

        def choose(condition: Value, a: list[Value], b: list[Value]) -> list[Value]:
            return [scalars.select(code, condition, x, y) for x, y in zip(a, b)]

        is_later = scalars.named(code, f"({self.member} & {distance}) != 0", "bool")
        earlier, later = choose(is_later, other, own), choose(is_later, own, other)
        pair = code.floor_divide(self.member, Integer.of(2 * distance))
        start = code.multiply(pair * (2 * distance) + distance, stretch)
        has_terms = scalars.compare(code, "<", start, length)
        return choose(has_terms, fold.combine(self.function, earlier, later), earlier)
