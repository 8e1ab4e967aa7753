"""The general rule: a thread for each element, or for each run of neighbours."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeAlias

from relay2py.kernels.cuda.formulas import is_empty, size_of, typical
from relay2py.kernels.cuda.function import RUN, Function
from relay2py.kernels.cuda.integers import Integer
from relay2py.kernels.cuda.routine import THREADS, Launch, block_index, blocks_for, thread_index
from relay2py.ops.kit import Extent

BUSY_THREADS = 32768  # With fewer, much of a large GPU is idle.

Index: TypeAlias = Sequence[Integer]


def run_length(function: Function, shape: Sequence[Extent]) -> int:
    """`RUN` if the elements divide into runs, and else 1."""
    return RUN if function.code.product(function.extents(shape)).divisor % RUN == 0 else 1


def run_at(function: Function, task: Integer, run: int, shape: Sequence[Extent]) -> list[Index]:
    """The indices of the elements in run number `task`."""
    extents = function.extents(shape)
    return [function.code.unravel(task * run + lane, extents) for lane in range(run)]


def for_elements(
    kind: str, function: Function, shape: Sequence[Extent], write: Callable[[list[Index]], None]
) -> list[Launch]:
    """`write` gets the indices of one thread's elements."""
    if is_empty(shape):
        return []
    code = function.code
    run = run_length(function, shape) if typical(shape) >= BUSY_THREADS else 1
    tasks = size_of(shape) // run
    blocks, count = blocks_for(tasks), function.index(tasks, {})
    task = block_index(function, blocks) * THREADS + thread_index(function)
    code.line(f"if ({task} >= {count}) return;")
    write(run_at(function, code.integer(str(task), 0, count.high - 1), run, shape))
    return [Launch(kind, function, blocks)]
