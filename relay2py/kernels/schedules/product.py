"""nn.dense, nn.matmul and nn.batch_matmul, seen as one kind of product."""

from __future__ import annotations

import math
from dataclasses import dataclass

from relay2py.kernels.estimates import guess
from relay2py.kernels.schedules import machine
from relay2py.kernels.site import Site
from relay2py.ops import kit
from relay2py.ops.kit import Expr, Extent, Tensor, index
from relay2py.ops.loops import PARALLEL_WORK, Buffer, Loops
from relay2py.ops.positions import unravel


@dataclass(frozen=True)
class Operand:
    """A stack of matrices. A line is a row of the left operand, or a column of the right one."""

    tensor: Tensor
    batched: bool
    depth_last: bool

    @property
    def batch(self) -> Extent:
        return kit.shape_of(self.tensor)[0] if self.batched else 1

    @property
    def depth(self) -> Extent:
        return kit.shape_of(self.tensor)[-1 if self.depth_last else -2]

    def matrix(self, position: Expr) -> Expr:
        """Which matrix serves a position in the result's batch: a single one serves them all."""
        return index(kit.minimum(position, self.batch - 1))

    def element(self, matrix: Expr, line: Expr, k: Expr) -> Expr:
        if self.batched or not self.depth_last:
            return self.tensor(*self._at(matrix, line, k))
        return self.tensor(*unravel(line, kit.shape_of(self.tensor)[:-1]), k)

    def load(self, buffer: Buffer, matrix: Expr, line: Expr, k: Expr) -> Expr:
        """As `element`. Leading axes are contiguous, so a line may overrun the last of them."""
        at = [*[index(0)] * self.tensor.ndim, *self._at(matrix, line, k)]
        return buffer[tuple(at[-self.tensor.ndim :])]

    def _at(self, matrix: Expr, line: Expr, k: Expr) -> list[Expr]:
        return [*[matrix] * self.batched, *((line, k) if self.depth_last else (k, line))]


@dataclass(frozen=True)
class Product:
    left: Operand
    right: Operand
    shape: tuple[Extent, ...]  # Of the result.

    @property
    def batch(self) -> Extent:
        return self.shape[0] if self.left.batched else 1

    @property
    def _row_shape(self) -> tuple[Extent, ...]:
        return self.shape[self.left.batched : -1]

    @property
    def rows(self) -> Extent:
        return math.prod(self._row_shape)

    @property
    def columns(self) -> Extent:
        return self.shape[-1]

    @property
    def depth(self) -> Extent:
        return self.left.depth if isinstance(self.left.depth, int) else self.right.depth

    def work(self, lanes: int) -> Extent:
        """In cycles. It is symbolic, and tested at run time, only if it may be too little for
        threads, as that test doubles the code."""
        extents = (self.batch, self.rows, self.columns, self.depth)
        known = math.prod(extent for extent in extents if isinstance(extent, int)) // lanes
        if known * machine.MATMUL_FEW_ROWS >= PARALLEL_WORK:
            return math.prod(guess(extent) for extent in extents) // lanes
        return math.prod(extents) // lanes

    def place(self, loops: Loops, matrix: Expr, row: Expr) -> list[Expr]:
        """A row's indices in the result."""
        shape = self._row_shape
        long = [axis for axis, extent in enumerate(shape) if not kit.same(extent, 1)]
        found = dict(zip(long, unravel(row, [shape[axis] for axis in long])))
        at = [loops.let(found.get(axis, index(0))) for axis in range(len(shape))]
        return [*[matrix] * self.left.batched, *at]


def product_of(site: Site) -> Product | None:
    """None for an empty reduction, and for the forms of nn.matmul that have several batch axes."""
    a, b = site.inputs
    batched = a.ndim == b.ndim == 3
    left = Operand(a, batched, not site.attrs.get("transpose_a", False))
    right = Operand(b, batched, site.attrs.get("transpose_b", True))
    if not batched and (b.ndim != 2 or a.ndim != site.out.rank):
        return None
    if not batched and not left.depth_last and a.ndim != 2:
        return None
    product = Product(left, right, tuple(site.out.shape))
    return None if kit.same(product.depth, 0) else product
