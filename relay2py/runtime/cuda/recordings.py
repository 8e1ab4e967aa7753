"""Noting what one call allocates and launches, so that a CUDA graph can do the same."""

from __future__ import annotations

from collections.abc import Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import NamedTuple

MAX_LAUNCHES = 20_000


@dataclass(eq=False)
class Buffer:
    """An input, or one allocation. In the graph it has another address."""

    size: int


class Step(NamedTuple):
    function: int
    blocks: int
    threads: int
    arguments: list[int | Buffer]  # An integer is a symbol, or an address that never changes.


@dataclass
class Recording:
    buffers: dict[int, Buffer] = field(default_factory=dict)  # The latest at each address.
    steps: list[Step] = field(default_factory=list)
    kept: list[object] = field(default_factory=list)  # The owners of the fixed addresses.
    flags: Buffer = field(default_factory=lambda: Buffer(0))  # Where kernels report faults.
    is_repeatable: bool = True

    def launched(
        self, function: int, blocks: int, threads: int, symbols: Sequence[int], at: Sequence[int]
    ) -> None:
        pointers = [self.buffers.get(address, address) for address in at]
        self.steps.append(Step(function, blocks, threads, [*symbols, *pointers]))
        if len(self.steps) > MAX_LAUNCHES:
            abandon()


active: ContextVar[Recording | None] = ContextVar("recording", default=None)


def abandon() -> None:
    """What the call does next may depend on its data, or is more than kernels."""
    if (recording := active.get()) is not None:
        recording.is_repeatable = False
        active.set(None)
