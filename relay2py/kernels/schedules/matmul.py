"""Dense layers and matrix products, of one pair of matrices or a batch of pairs.

The right operand is packed into panels, in the order in which they are read, so that a model's
weights pass through the cache as one stream. A task is a block of rows and a group of panels:

    for each block of the reduction, each panel of the group, each strip of the block's rows:
        multiply one tile into `sums`, and fetch a little of the next panel
        if that completes the strip, finish its rows across the whole group

Finishing a group at once gives fused operators such as `erf` several vectors to overlap.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

from tvm import tirx

from relay2py.kernels.schedules import machine
from relay2py.kernels.schedules.arithmetic import FLOAT32, arithmetic_for
from relay2py.kernels.schedules.dots import dot_products
from relay2py.kernels.schedules.product import Product, product_of
from relay2py.kernels.schedules.strips import Strips
from relay2py.kernels.schedules.sweeps import aligned, pinned, runs, sweep
from relay2py.kernels.schedules.tile import Tiling, guess, tilings
from relay2py.kernels.schedules.vectors import prefetch
from relay2py.kernels.site import Finish, Plan, Site, schedule
from relay2py.ops import arith, kit
from relay2py.ops.kit import Expr, Extent, Tensor, ceil_div, index
from relay2py.ops.loops import Buffer, Loops


@schedule("nn.dense", "nn.matmul", "nn.batch_matmul")
def matmul(site: Site) -> Plan | None:
    product = product_of(site)
    left, right = (str(tensor.dtype) for tensor in site.inputs)
    arithmetic = arithmetic_for(site.cpu, left, right, site.out.dtype)
    if product is None or arithmetic is None:
        return None
    if guess(product.rows) <= machine.MATMUL_FEW_ROWS and not site.constant[1]:
        # Where the columns are contiguous, the plain loop nest already runs along them.
        along_depth = product.right.depth_last and product.left.depth_last
        return dot_products(site, product) if along_depth and left == right == "float32" else None
    tiling = site.choose("tile", tilings(site.cpu, product.rows, product.columns, arithmetic))
    blocked = _choose_blocks(site, product, tiling)
    return Plan([blocked.left_words(), blocked.packed()], blocked.write)


def _choose_blocks(site: Site, product: Product, tiling: Tiling) -> Blocked:
    words = tiling.arithmetic.words(product.depth)
    depths = (
        [_even_block(words, limit) for limit in machine.MATMUL_DEPTHS]
        if isinstance(words, int)
        else []
    )
    depth = site.choose("depth", list(dict.fromkeys(depths))) if depths else words

    narrow, every = (
        max(machine.CHAINS // tiling.vectors, 1),
        ceil_div(guess(product.columns), tiling.width),
    )
    groups = [min(panels, every) for panels in (narrow, 2 * narrow, 4 * narrow, 1)]
    group = site.choose("panels", list(dict.fromkeys(groups)))

    # The block of the left operand stays in L2 while the panels go by.
    rows = min(machine.L2_BYTES // 2 // (guess(depth) * machine.WORD_BYTES), machine.MATMUL_ROWS)
    wanted = ceil_div(machine.MATMUL_TASKS, guess(product.batch) * ceil_div(every, group))
    rows = min(rows, ceil_div(guess(product.rows), wanted) + tiling.height - 1)
    options = [max(count // tiling.height, 1) for count in (rows, rows // 2, 2 * rows)]
    strips = site.choose("strips", list(dict.fromkeys(options)))

    # On ARM, LLVM merges the loads of unrolled steps, and then runs out of registers.
    preferred = machine.MATMUL_UNROLLS if site.cpu.is_x86 else sorted(machine.MATMUL_UNROLLS)
    unrolls = [n for n in preferred if n == 1 or (isinstance(depth, int) and depth % n == 0)]
    streams = guess(product.columns) * guess(words) * machine.WORD_BYTES > machine.L1_BYTES
    streams &= guess(product.rows) > tiling.height
    return Blocked(
        product,
        tiling,
        depth=depth,
        depth_blocks=words // depth if depths else 1,
        group=group,
        strips=strips,
        unroll=site.choose("unroll", unrolls),
        prefetch=streams and site.choose("prefetch", [True, False]),
    )


def _even_block(extent: int, limit: int) -> int:
    """The largest divisor of `extent` up to `limit`; all of it, if that would be a small one."""
    sizes = range(min(extent, limit), limit // 4, -1)
    return next((size for size in sizes if extent % size == 0), extent)


@dataclass(frozen=True)
class Blocked:
    product: Product
    tiling: Tiling
    depth: Extent  # The words in a block of the reduction.
    depth_blocks: int
    group: int  # The panels in a task.
    strips: int  # The most strips in a task.
    unroll: int
    prefetch: bool

    @property
    def width(self) -> int:
        return self.group * self.tiling.width

    @property
    def groups(self) -> Extent:
        return ceil_div(self.product.columns, self.width)

    @property
    def left_in_place(self) -> bool:
        return self.tiling.arithmetic == FLOAT32 and self.product.left.tensor.dtype == "float32"

    def left_words(self) -> Tensor:
        left, arithmetic, depth = self.product.left, self.tiling.arithmetic, self.product.depth
        if self.left_in_place:
            return left.tensor

        def word(matrix: Expr, row: Expr, position: Expr) -> Expr:
            return arithmetic.word(lambda k: left.element(matrix, row, k), position, depth)

        return kit.compute([left.batch, self.product.rows, arithmetic.words(depth)], word, "words")

    def packed(self) -> Tensor:
        product, tiling = self.product, self.tiling

        def word(matrix: Expr, group: Expr, block: Expr, panel: Expr, k: Expr, j: Expr) -> Expr:
            column = group * self.width + panel * tiling.width + j
            if not _divides(self.width, product.columns):
                column = kit.minimum(column, product.columns - 1)
            return tiling.arithmetic.word(
                lambda step: product.right.element(matrix, column, step),
                block * self.depth + k,
                product.depth,
            )

        outer = [product.right.batch, self.groups, self.depth_blocks]
        return kit.compute([*outer, self.group, self.depth, tiling.width], word, "packed")

    def write(self, loops: Loops, finish: Finish, left: Buffer, packed: Buffer) -> None:
        product, tiling = self.product, self.tiling
        strips = Strips.of(loops, product.rows, tiling.height)
        blocks = pinned(loops, ceil_div(strips.count, self.strips))
        with loops.parallel(product.batch * blocks * self.groups, product.work(tiling.lanes)) as at:
            matrix = (
                pinned(loops, at // self.groups // blocks) if product.left.batched else index(0)
            )
            block, group = (
                pinned(loops, at // self.groups % blocks),
                pinned(loops, at % self.groups),
            )
            first = pinned(loops, block * strips.count // blocks)
            count = pinned(loops, (block + 1) * strips.count // blocks - first)
            shape = [self.strips * tiling.height, self.width]
            sums = aligned(loops, shape, tiling.arithmetic.dtype, "sums")
            task = _Task(self, loops, finish, left, packed, sums, matrix, group)
            task.write(strips, first, count)


def _divides(size: int, extent: Extent) -> bool:
    return isinstance(extent, int) and extent % size == 0


@dataclass(frozen=True)
class _Task:
    plan: Blocked
    loops: Loops
    finish: Finish
    left: Buffer
    packed: Buffer
    sums: Buffer
    matrix: Expr
    group: Expr

    def write(self, strips: Strips, first: Expr, count: Expr) -> None:
        plan, loops, width = self.plan, self.loops, self.plan.tiling.width
        columns: Extent = plan.width
        if not _divides(plan.width, plan.product.columns):
            columns = pinned(
                loops, kit.minimum(columns, plan.product.columns - self.group * columns)
            )
        panels = ceil_div(columns, width)
        # The words of the next panel to fetch for each step, so that the last strip completes it.
        line = machine.LINE_WORDS
        pace = pinned(loops, kit.minimum(ceil_div(width, count), line // plan.unroll))
        with loops.grid([plan.depth_blocks, panels]) as (block, panel), loops.serial(count) as i:
            row, height = strips.span(loops, first + i)
            slot = i * plan.tiling.height
            ahead = loops.let(plan.depth * (i * pace + width))
            for rows in strips.cases(loops, row, height):
                self._tile(rows, block, panel, slot, lambda k: ahead + k * pace)
            done = tirx.And(kit.equal(block, plan.depth_blocks - 1), kit.equal(panel, panels - 1))
            with loops.when(done), loops.serial(height) as offset:
                self._finish_row(row + offset, slot + offset, columns)

    def _tile(
        self,
        rows: list[Expr],
        block: Expr,
        panel: Expr,
        slot: Expr,
        ahead: Callable[[Expr], Expr],
    ) -> None:
        plan, loops, product = self.plan, self.loops, self.plan.product
        source = [product.right.matrix(self.matrix), self.group, block, panel]

        def fetch(outer: Expr, inner: Expr) -> None:
            with loops.when(kit.equal(inner, 0)):
                offset = index(0)
                for position, extent in zip(source, kit.shape_of(self.packed)):
                    offset = offset * extent + position
                offset = offset * plan.depth * plan.tiling.width
                prefetch(loops, self.packed, offset + ahead(outer * plan.unroll))

        def left(i: int, outer: Expr, inner: Expr) -> Expr:
            k = block * plan.depth + outer * plan.unroll + inner
            matrix = product.left.matrix(self.matrix)
            if plan.left_in_place:
                return product.left.load(self.left, matrix, rows[i], k)
            return self.left[matrix, rows[i], k]

        def right(outer: Expr, inner: Expr, j: Expr) -> Expr:
            return self.packed[*source, outer * plan.unroll + inner, j]

        def store(i: Expr, j: Expr, value: Expr) -> None:
            at = (slot + i, panel * plan.tiling.width + j)
            if plan.depth_blocks > 1:
                value = arith.add(value, arith.select(block > 0, self.sums[at], 0))
            loops.store(self.sums, at, value)

        steps = [plan.depth // plan.unroll, plan.unroll]
        tile = replace(plan.tiling, rows=len(rows), columns=plan.tiling.width, height=len(rows))
        readers = (partial(left, i) for i in range(len(rows)))
        tile.multiply(
            loops,
            index(0),
            index(0),
            steps,
            left=lambda _: next(readers),
            right=right,
            finish=store,
            each_step=fetch if plan.prefetch else None,
        )

    def _finish_row(self, row: Expr, slot: Expr, columns: Extent) -> None:
        plan, loops, lanes = self.plan, self.loops, self.plan.tiling.lanes
        place = plan.product.place(loops, self.matrix, row)

        def write(j: Expr, _: Expr) -> None:
            self.finish([*place, self.group * plan.width + j], self.sums[slot, j])

        total = plan.product.columns
        if isinstance(columns, int) or not isinstance(total, int):
            sweep(loops, columns, lanes, write)
            return
        # Only the last group is narrower, and by how much is known.
        wide, last = machine.CHAINS * lanes, total % plan.width
        size = plan.width if plan.width <= wide else math.gcd(plan.width, wide)
        if total >= size:
            runs(loops, 0, columns // size, size, write)
        with loops.when(columns < plan.width):
            runs(loops, last - last % size, 1, last % size, write)
