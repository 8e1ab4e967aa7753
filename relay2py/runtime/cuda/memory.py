"""The GPU's memory. A block that is let go of serves a later request on the same stream.

That needs no waiting, since a stream runs its work in order.
"""

from __future__ import annotations

import ctypes
import threading
from collections import defaultdict
from contextlib import suppress

from relay2py.runtime.cuda import recordings, streams
from relay2py.runtime.cuda.driver import the_gpu

MIN_BYTES = 256
MAX_IDLE_BYTES = 1 << 30  # Other libraries in the process want the memory too.
MAX_FLAGS = 1024
_MAPPED = 2

_idle: dict[tuple[int, int], list[int]] = defaultdict(list)  # Addresses, by stream and size.
_idle_flags: list[int] = []
_growing = threading.Lock()


class Block:
    __slots__ = ("_home", "address")

    def __init__(self, size: int, stream: int) -> None:
        # A quarter of a power of two at a time, so that a growing tensor finds blocks to reuse.
        step = max(MIN_BYTES, 1 << max(size.bit_length() - 3, 0))
        rounded = max(-(-size // step), 1) * step
        home = _idle[stream, rounded]
        try:
            self.address = home.pop()
        except IndexError:
            self.address = allocate(rounded)
        self._home = home
        if (recording := recordings.active.get()) is not None:
            recording.buffers[self.address] = recordings.Buffer(size)

    def __del__(self) -> None:
        if hasattr(self, "_home"):
            self._home.append(self.address)


def allocate(size: int) -> int:
    with _growing, the_gpu() as gpu:
        if sum(size * len(kept) for (_, size), kept in list(_idle.items())) > MAX_IDLE_BYTES:
            release_memory()
        with suppress(MemoryError):
            return gpu.create("cuMemAlloc_v2", size)
        release_memory()
        return gpu.create("cuMemAlloc_v2", size)


def release_memory() -> None:
    """Give the driver back all the memory that no tensor is using. This waits for the GPU."""
    for kept in list(_idle.values()):
        with suppress(IndexError):
            while address := kept.pop():
                with the_gpu() as gpu:
                    gpu.call("cuMemFree_v2", address)


class Flags:
    """Integers in the host's memory that kernels can set, to report faults."""

    def __init__(self) -> None:
        try:
            self.address = _idle_flags.pop()
        except IndexError:
            with the_gpu() as gpu:
                self.address = gpu.create("cuMemHostAlloc", 4 * MAX_FLAGS, _MAPPED)
        self._home = _idle_flags
        self.clear()

    def clear(self) -> None:
        ctypes.memset(self.address, 0, 4 * MAX_FLAGS)

    def first_raised(self, stream: int) -> int | None:
        """Wait for the stream's kernels, and give the position of the first flag that they set."""
        streams.wait(stream)
        position = ctypes.string_at(self.address, 4 * MAX_FLAGS).find(1)
        return position // 4 if position >= 0 else None

    def __del__(self) -> None:
        if hasattr(self, "_home"):
            self._home.append(self.address)
