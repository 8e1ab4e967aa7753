"""The order in which a convolution's tiles are computed, and the way its weights reach the cache.

    for each block of panels, which stays in L2:
        for each strip, which stays in L1:
            for each panel of the block:
                multiply one tile, and fetch a little of the next block from memory

A task is one strip of one block. A thread takes a run of them, so threads split the work evenly.
Where one panel is too deep for L2, it is cut into chunks, and a task is a group of strips that meet
each chunk in turn and keep their sums in between.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, TypeAlias

from relay2py.kernels.schedules import machine
from relay2py.kernels.schedules.sweeps import aligned, pinned
from relay2py.kernels.schedules.tile import Tiling, guess
from relay2py.kernels.schedules.vectors import flat, prefetch
from relay2py.kernels.site import Site
from relay2py.ops import arith, kit
from relay2py.ops.kit import Expr, Extent, ceil_div
from relay2py.ops.loops import PARALLEL_WORK, Buffer, Loops
from relay2py.ops.positions import ravel, unravel

PartLeft: TypeAlias = Callable[[Expr, Expr], Callable[..., Expr]]
PartStore: TypeAlias = Callable[[Expr, Expr, Expr, Expr], None]


class _Tile(NamedTuple):
    panel: Expr  # Among those of all parts.
    chunk: Expr
    strip: Expr
    ahead: Expr  # Where its share of the next block or chunk starts.


@dataclass(frozen=True)
class Order:
    """For `parts` products of one shape, with weights from `tiling.pack([parts], ...)`."""

    tiling: Tiling
    parts: int
    steps: Sequence[Extent]  # Of one chunk. Chunks divide the first.
    chunks: int
    block: int  # In panels.
    group: Extent  # The strips that meet a block or a chunk one after another.
    unroll: int
    prefetch: bool

    @property
    def chunk_words(self) -> Extent:
        return math.prod(self.steps) * self.tiling.width

    @property
    def work(self) -> int:
        tiling = self.tiling
        tiles = self.parts * tiling.panels * tiling.strips * self.chunks
        return guess_work(tiles * self.chunk_words * tiling.height // tiling.lanes)

    def write(
        self,
        loops: Loops,
        packed: Buffer,
        left: PartLeft,
        finish: PartStore,
        *,
        threads: bool = True,
        results: Sequence[Buffer] = (),
    ) -> None:
        """Every tile. `left` and `finish` are a tiling's, with the part as a first argument.

        `results` are what `finish` touches, in the product's rows and columns. Each tile fetches
        their part of the strip after it.
        """
        tiling, multiply = self.tiling, partial(self._multiply, loops, packed, left, results)
        blocks = self.parts * tiling.panels // self.block
        grid = (
            [blocks, tiling.strips]
            if self.chunks == 1
            else [ceil_div(tiling.strips, self.group), blocks]
        )
        with loops.parallel(math.prod(grid), self.work if threads else 0) as task:
            write_task = self._write_block if self.chunks == 1 else self._write_chunks
            outer, inner = split_task(loops, task, grid)
            write_task(loops, outer, inner, multiply, finish)

    def _write_block(
        self,
        loops: Loops,
        block: Expr,
        strip: Expr,
        multiply: Callable[..., None],
        finish: PartStore,
    ) -> None:
        with loops.serial(self.block) as i:
            ahead = self._ahead(loops, (block + 1) * self.block, strip * self.block + i)
            multiply(_Tile(block * self.block + i, kit.index(0), strip, ahead), finish)

    def _write_chunks(
        self,
        loops: Loops,
        group: Expr,
        panel: Expr,
        multiply: Callable[..., None],
        finish: PartStore,
    ) -> None:
        tiling, first = self.tiling, group * self.group
        # Two sets of sums take turns, since a tile may store an element twice.
        sums = aligned(
            loops, [2, self.group, tiling.height, tiling.width], tiling.arithmetic.dtype, "sums"
        )
        count = kit.minimum(self.group, tiling.strips - first)
        corner = loops.let(tiling.first_column(panel % tiling.panels))
        with loops.serial(self.chunks) as chunk, loops.serial(count) as i:
            top = loops.let(tiling.first_row(first + i))

            def carry(part: Expr, row: Expr, column: Expr, total: Expr) -> None:
                at = (i, row - top, column - corner)
                total = loops.let(
                    arith.add(total, arith.select(chunk > 0, sums[1 - chunk % 2, *at], 0))
                )
                with loops.when(chunk < self.chunks - 1):
                    loops.store(sums, [chunk % 2, *at], total)
                with loops.otherwise():
                    finish(part, row, column, total)

            ahead = self._ahead(loops, panel * self.chunks + chunk + 1, i)
            multiply(_Tile(panel, chunk, first + i, ahead), carry)

    def _ahead(self, loops: Loops, chunk: Expr, position: Expr) -> Expr:
        """The tiles that meet a block or a chunk share out the fetching of the next."""
        (group,) = divisors(loops, [self.group])
        return loops.let(chunk * self.chunk_words + position * (self.chunk_words // group))

    def _multiply(
        self,
        loops: Loops,
        packed: Buffer,
        left: PartLeft,
        results: Sequence[Buffer],
        tile: _Tile,
        finish: PartStore,
    ) -> None:
        tiling, part, panel = self.tiling, kit.index(0), tile.panel
        if self.parts > 1:
            part, panel = split_task(loops, panel, [self.parts, tiling.panels])
        first = loops.let((tile.panel * self.chunks + tile.chunk) * self.chunk_words)
        pace = ceil_div(tiling.width, *divisors(loops, [self.group]))  # Words to fetch each step.

        def chunk_of(row: Expr) -> Callable[..., Expr]:
            read = left(part, row)
            return lambda step, *inner: read(tile.chunk * self.steps[0] + step, *inner)

        def fetch(*at: Expr) -> None:
            words = pace * self.unroll if isinstance(pace, int) else 1
            for offset in range(0, words, machine.LINE_WORDS):
                prefetch(loops, packed, tile.ahead + ravel(at, self.steps) * pace + offset)

        for buffer in results:
            corner = tiling.first_row(tile.strip) * tiling.columns + tiling.first_column(panel)
            for row in range(tiling.height, 2 * tiling.height):
                for column in range(0, tiling.width, machine.LINE_WORDS):
                    prefetch(loops, buffer, corner + row * tiling.columns + column)
        tiling.multiply(
            loops,
            tile.strip,
            panel,
            self.steps,
            left=chunk_of,
            right=lambda *at: flat(packed, first + ravel(at, [*self.steps, tiling.width])),
            finish=partial(finish, part),
            unroll=self.unroll,
            each_step=fetch if self.prefetch else None,
        )


def divisors(loops: Loops, shape: Sequence[Extent]) -> list[Extent]:
    """Extents to divide by. TVM refuses one that it can show to be 0, even in dead code."""
    return [pinned(loops, kit.maximum(extent, 1)) for extent in shape]


def split_task(loops: Loops, task: Expr, shape: Sequence[Extent]) -> list[Expr]:
    """An index of `shape`. Static quotients stay visible, so that TVM can rejoin them."""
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
    panels, strips = parts * guess(tiling.panels), ceil_div(guess(tiling.rows), tiling.height)
    most = max(panels * strips // machine.CONVOLUTION_TASKS, 1)  # Tiles in a task.
    block, chunks, group = 1, 1, tiling.strips
    if isinstance(tiling.panels, int):
        chunks = site.choose("chunks", _chunk_counts(steps[0], panel_bytes) if strips > 1 else [1])
    if chunks > 1:
        steps = [steps[0] // chunks, *steps[1:]]
        group = ceil_div(strips, ceil_div(strips, min(most, machine.MAX_GROUP)))
    elif isinstance(tiling.panels, int):
        # Where the rows are many, they are what is fetched again for each block.
        limits = list(machine.WEIGHT_BLOCK_BYTES)
        if strips >= machine.MANY_STRIPS:
            limits.insert(0, max(limits))
        sizes = [min(limit // panel_bytes, most) for limit in limits]
        blocks = [_divisor(tiling.panels if apart else panels, size) for size in sizes]
        block = site.choose("block", list(dict.fromkeys(blocks)))
    # One strip reads its weights once and in order, which the hardware foresees.
    fetch = guess(group) > 1 and panels * chunks > block and site.choose("prefetch", [True, False])
    return Order(
        tiling, parts, steps, chunks, block, group, _choose_unroll(site, tiling, steps[-1]), fetch
    )


def _chunk_counts(steps: Extent, panel_bytes: int) -> list[int]:
    needed = ceil_div(panel_bytes, machine.WEIGHT_BLOCK_BYTES[0])
    if not isinstance(steps, int) or needed == 1:
        return [1]
    fitting = [count for count in range(min(needed, steps), 4 * needed) if steps % count == 0][:1]
    return [*fitting, 1] if panel_bytes > machine.DEEPEST_PANEL_BYTES else [1, *fitting]


def _choose_unroll(site: Site, tiling: Tiling, steps: Extent) -> int:
    unrolls = [n for n in machine.UNROLLS if n == 1 or (isinstance(steps, int) and steps % n == 0)]
    # Given several steps, LLVM regroups integer sums, or loads too early for Arm, and spills.
    safe = site.cpu.is_x86 and not tiling.arithmetic.temporaries
    return site.choose("unroll", unrolls if safe else unrolls[::-1])


def _divisor(count: int, limit: int) -> int:
    return next(size for size in range(max(min(count, limit), 1), 0, -1) if count % size == 0)


def product_cycles(tiling: Tiling, parts: int, depth: int, bytes_per_cycle: float) -> float:
    """The estimated time of `parts` products whose weights arrive at the given rate."""
    tiles = guess(tiling.strips) * guess(tiling.panels)
    multiplying = parts * (depth * tiling.cycles() + tiles * machine.TILE_CYCLES)
    fetching = parts * depth * guess(tiling.columns) * machine.WORD_BYTES / bytes_per_cycle
    return max(multiplying, fetching) + machine.EXPOSED * min(multiplying, fetching)
