"""The order in which a convolution's tiles are computed, and the way its weights reach the cache.

    for each block of panels, which stays in L2:
        for each strip, which stays in L1:
            for each panel of the block:
                multiply one tile, and fetch a little of the next block from memory

A task is one strip of one block. A thread takes a run of them, so threads split the work evenly.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from relay2py.kernels.nests import unravel
from relay2py.kernels.schedules import machine
from relay2py.kernels.schedules.sweeps import pinned
from relay2py.kernels.schedules.tile import Left, Store, Tiling, guess
from relay2py.kernels.schedules.vectors import flat, prefetch
from relay2py.kernels.site import Site
from relay2py.ops import kit
from relay2py.ops.kit import Expr, Extent, ceil_div
from relay2py.ops.loops import PARALLEL_WORK, Buffer, Loops
from relay2py.ops.positions import ravel


class Task(NamedTuple):
    part: Expr
    strip: Expr
    panel: Expr
    block: Expr
    position: Expr  # Among the tiles of its block.


@dataclass(frozen=True)
class Order:
    """For `parts` products of one shape, with weights from `tiling.pack([parts], steps, ...)`."""

    tiling: Tiling
    parts: int
    steps: Sequence[Extent]
    block: int  # In panels.
    unroll: int
    prefetch: bool

    @property
    def panel_words(self) -> Extent:
        return math.prod(self.steps) * self.tiling.width

    @contextmanager
    def tasks(self, loops: Loops, *, threads: bool = True) -> Iterator[Task]:
        tiling, block = self.tiling, self.block
        grid = [self.parts * tiling.panels // block, tiling.strips]
        work = math.prod(grid) * block * self.panel_words * tiling.height // tiling.lanes
        with loops.parallel(math.prod(grid), guess_work(work) if threads else 0) as task:
            which, strip = split_task(loops, task, grid)
            with loops.serial(block) as i:
                part, panel = kit.index(0), which * block + i
                if self.parts > 1:
                    part, panel = split_task(loops, panel, [self.parts, tiling.panels])
                yield Task(part, strip, panel, which, strip * block + i)

    def multiply(self, loops: Loops, task: Task, left: Left, packed: Buffer, finish: Store) -> None:
        tiling = self.tiling
        panel = loops.let((task.part * tiling.panels + task.panel) * self.panel_words)

        def right(*at: Expr) -> Expr:
            return flat(packed, panel + ravel(at, [*self.steps, tiling.width]))

        # The tiles of a block share out the next one, and each step fetches `pace` words.
        (strips,) = divisors(loops, [tiling.strips])
        share, pace = self.panel_words // strips, ceil_div(tiling.width, strips)
        ahead = loops.let((task.block + 1) * self.block * self.panel_words + task.position * share)
        lines = ceil_div(pace * self.unroll, machine.LINE_WORDS) if isinstance(pace, int) else 1

        def fetch(*at: Expr) -> None:
            for line in range(lines):
                prefetch(
                    loops, packed, ahead + ravel(at, self.steps) * pace + line * machine.LINE_WORDS
                )

        tiling.multiply(
            loops,
            task.strip,
            task.panel,
            self.steps,
            left=left,
            right=right,
            finish=finish,
            unroll=self.unroll,
            each_step=fetch if self.prefetch else None,
        )


def divisors(loops: Loops, shape: Sequence[Extent]) -> list[Extent]:
    """Extents to divide by. TVM refuses one that it can show to be 0, even in dead code."""
    return [pinned(loops, kit.maximum(extent, 1)) for extent in shape]


def split_task(loops: Loops, task: Expr, shape: Sequence[Extent]) -> list[Expr]:
    """An index of `shape`. Static quotients stay visible, so that TVM can put them together again."""
    name = loops.let if all(isinstance(e, int) for e in shape) else partial(pinned, loops)
    return [name(at) for at in unravel(task, divisors(loops, shape))]


def guess_work(work: Extent) -> int:
    """A symbolic amount of work counts as large, since testing it would double the code."""
    return work if isinstance(work, int) else PARALLEL_WORK


def choose_order(
    site: Site, tiling: Tiling, parts: int, steps: Sequence[Extent], *, apart: bool = False
) -> Order:
    """`apart` keeps each block within one part, for parts whose left operands lie far apart."""
    panel_bytes = max(math.prod(map(guess, steps)), 1) * tiling.width * machine.WORD_BYTES
    panels = tiling.panels * (1 if apart else parts) if isinstance(tiling.panels, int) else 1
    most = parts * guess(tiling.panels) * guess(tiling.strips) // machine.CONVOLUTION_TASKS
    sizes = [min(limit // panel_bytes, most) for limit in machine.WEIGHT_BLOCK_BYTES]
    blocks = [_divisor(panels, size) for size in sizes]
    block = site.choose("block", list(dict.fromkeys(blocks)))
    last = steps[-1] if isinstance(steps[-1], int) else 1
    unrolls = [count for count in machine.UNROLLS if last % count == 0]
    # Given several steps, LLVM regroups integer sums, or loads too early for Arm, and spills.
    safe = site.cpu.is_x86 and not tiling.arithmetic.temporaries
    unroll = site.choose("unroll", unrolls if safe else unrolls[::-1])
    # One strip reads its weights once and in order, which the hardware foresees.
    worthwhile = guess(tiling.strips) > 1 and parts * guess(tiling.panels) > block
    return Order(
        tiling, parts, steps, block, unroll, worthwhile and site.choose("prefetch", [True, False])
    )


def _divisor(count: int, limit: int) -> int:
    return next(size for size in range(max(min(count, limit), 1), 0, -1) if count % size == 0)


def product_cycles(tiling: Tiling, parts: int, depth: int, bytes_per_cycle: float) -> float:
    """The estimated time of `parts` products whose weights arrive at the given rate."""
    tiles = guess(tiling.strips) * guess(tiling.panels)
    multiplying = parts * (depth * tiling.cycles() + tiles * machine.TILE_CYCLES)
    fetching = parts * depth * guess(tiling.columns) * machine.WORD_BYTES / bytes_per_cycle
    return max(multiplying, fetching) + machine.EXPOSED * min(multiplying, fetching)
