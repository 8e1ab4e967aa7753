"""Index arithmetic that schedules share, in the forms that TVM compiles well."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from relay2py.ops import kit
from relay2py.ops.kit import Expr, Extent, index
from relay2py.ops.loops import Loops
from relay2py.ops.positions import unravel


def opaque(loops: Loops, value: Extent) -> Extent:
    """As `loops.let`, but hidden from TVM's analysis, which is slow on nested quotients."""
    return value if isinstance(value, int) else loops.let(loops.cell(value).value)


def divisors(loops: Loops, shape: Sequence[Extent]) -> list[Extent]:
    """Extents to divide by. TVM refuses one that it can show to be 0, even in dead code."""
    return [opaque(loops, kit.maximum(extent, 1)) for extent in shape]


def split_task(loops: Loops, task: Expr, shape: Sequence[Extent]) -> list[Expr]:
    """An index of `shape`. Static quotients stay visible, so that TVM can rejoin them."""
    name = loops.let if all(isinstance(e, int) for e in shape) else partial(opaque, loops)
    return [name(at) for at in unravel(task, divisors(loops, shape))]


def divides(size: int, extent: Extent) -> bool:
    """Whether `extent` is known to be a multiple of `size`."""
    return isinstance(extent, int) and extent % size == 0


def window_start(position: Expr, size: int, extent: Extent) -> Expr:
    """Where the `position`th run of `size` starts, if the last one moves back to stay in range."""
    if isinstance(extent, int) and extent <= size:
        return index(0)
    if divides(size, extent):
        return position * size
    return kit.minimum(position * size, kit.maximum(extent - size, 0))
