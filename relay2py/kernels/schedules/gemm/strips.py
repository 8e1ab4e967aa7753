"""Rows cut into strips whose heights differ by one at most, so that none is computed twice."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from tvm import tirx

from relay2py.kernels.schedules.indices import opaque
from relay2py.ops import kit
from relay2py.ops.kit import Expr, Extent, ceil_div, index
from relay2py.ops.loops import Loops


@dataclass(frozen=True)
class Strips:
    count: Extent
    low: Extent  # The height of the shorter strips.
    taller: Extent  # How many are one row higher. They come first.
    heights: tuple[int, ...]  # The heights that have a tile of their own, in rising order.

    @classmethod
    def of(cls, loops: Loops, rows: Extent, limit: int) -> Strips:
        count = opaque(loops, ceil_div(rows, limit))
        divisor = kit.maximum(count, 1)
        low, taller = opaque(loops, rows // divisor), opaque(loops, rows % divisor)
        if isinstance(rows, int):
            heights = {low, low + bool(taller)}
        else:  # Long inputs use only the two tallest. The others serve a few short ones.
            heights = {1, limit // 2 + 1, max(limit - 1, 1), limit}
        return cls(count, low, taller, tuple(sorted(heights)))

    def span(self, loops: Loops, strip: Expr) -> tuple[Expr, Extent]:
        """A strip's first row and height."""
        if len(self.heights) == 1:
            return loops.let(strip * self.low), self.heights[0]
        row = strip * self.low + kit.minimum(strip, self.taller)
        return opaque(loops, row), opaque(loops, index(strip < self.taller) + self.low)

    def cases(self, loops: Loops, row: Expr, height: Extent) -> Iterator[list[Expr]]:
        """The rows of each tile, inside the branch that picks it. Spare rows repeat the last."""
        below = 0 if len(self.heights) > 2 else self.heights[0] - 1
        for size in self.heights:
            with loops.when(tirx.And(index(height) > below, index(height) <= size)):
                offsets = [i if i <= below else kit.minimum(i, height - 1) for i in range(size)]
                yield [loops.let(row + offset) for offset in offsets]
            below = size
