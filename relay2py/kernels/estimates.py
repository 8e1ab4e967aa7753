"""Numbers that stand for symbolic extents, wherever a cost model has to weigh one."""

from __future__ import annotations

import math
from collections.abc import Iterable

from tvm import tirx

from relay2py.ops.kit import Extent
from relay2py.ops.loops import PARALLEL_WORK

ASSUMED_EXTENT = 192  # Most tiles divide it.


def guess(extent: Extent) -> int:
    """The extent itself, if it is static."""
    return int(extent) if isinstance(extent, int | tirx.IntImm) else ASSUMED_EXTENT


def guess_size(shape: Iterable[Extent]) -> int:
    return math.prod(map(guess, shape))


def guess_work(work: Extent) -> int:
    """Symbolic work counts as enough for threads: a test at run time would double the code."""
    return work if isinstance(work, int) else PARALLEL_WORK
