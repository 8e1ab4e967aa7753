"""The loop nest of every blocked product.

    for each task, on any thread:
        for each chunk of the reduction, each panel of the task, each strip of the task:
            sum one tile in registers, and meanwhile prefetch a share of the weights that come next
            give the sums to the task, which stores them or keeps them for the next chunk

The caller says where the left operand's elements are, so a convolution need not gather them.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import TypeAlias

from relay2py.kernels.schedules import machine
from relay2py.kernels.schedules.gemm.blocking import Blocking
from relay2py.kernels.schedules.gemm.tasks import Task, Tile
from relay2py.kernels.schedules.gemm.tile import Totals
from relay2py.kernels.schedules.vectors import flat, prefetch
from relay2py.ops.kit import Expr, Extent, index
from relay2py.ops.loops import Buffer, Loops
from relay2py.ops.positions import ravel

# `left(part, row)(*steps)`. The first call is made outside the reduction, and may `let` addresses.
Left: TypeAlias = Callable[[Expr, Expr], Callable[..., Expr]]


@dataclass(frozen=True)
class Gemm:
    loops: Loops
    blocking: Blocking
    left: Left
    packed: Buffer  # The right operand, laid out as `Blocking` says.
    # What storing touches, as matrices of the result's shape. A tile prefetches the one below it.
    results: Sequence[Buffer] = ()

    def write(self, tasks: AbstractContextManager[Task]) -> None:
        """`tasks` opens the loop over tasks, as the functions of tasks.py do."""
        with (
            tasks as task,
            self.loops.grid([self.blocking.chunks]) as (chunk,),
            self._loop(task.panels) as panel,
            self._loop(task.strips) as strip,
        ):
            self._write_tile(task, task.tile(chunk, panel, strip))

    def _loop(self, count: Extent | None) -> AbstractContextManager[Expr]:
        return nullcontext(index(0)) if count is None else self.loops.serial(count)

    def _write_tile(self, task: Task, tile: Tile) -> None:
        loops, blocking = self.loops, self.blocking
        tiling, steps = blocking.tiling, blocking.steps
        first, pace = loops.let(tile.weights * blocking.chunk_words), task.pace()

        def left(row: Expr) -> Callable[..., Expr]:
            read = self.left(tile.part, row)
            return lambda step, *inner: read(tile.chunk * steps[0] + step, *inner)

        def right(*at: Expr) -> Expr:
            return flat(self.packed, first + ravel(at, [*steps, tiling.width]))

        def fetch(*at: Expr) -> None:
            words = pace * blocking.unroll if isinstance(pace, int) else 1
            for offset in range(0, words, machine.LINE_WORDS):
                prefetch(loops, self.packed, tile.ahead + ravel(at, steps) * pace + offset)

        def accumulate(rows: Sequence[Expr]) -> Totals:
            each_pass = fetch if blocking.prefetch else None
            return tiling.accumulate(loops, rows, steps, left, right, blocking.unroll, each_pass)

        self._prefetch_results(tile)
        task.write(tile, accumulate)

    def _prefetch_results(self, tile: Tile) -> None:
        tiling = self.blocking.tiling
        for buffer in self.results:
            corner = tiling.first_row(tile.strip) * tiling.columns + tiling.first_column(tile.panel)
            for row in range(tiling.height, 2 * tiling.height):
                for column in range(0, tiling.width, machine.LINE_WORDS):
                    prefetch(self.loops, buffer, corner + row * tiling.columns + column)
