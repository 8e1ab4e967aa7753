"""How many threads share a kernel's loops. The pool itself is in native/threads.ll."""

from __future__ import annotations

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

import tvm_ffi

from relay2py.runtime import core

SPINS = 10_000  # A few milliseconds: longer than the gap between two kernels of one call.
MAX_THREADS = 1024

is_open = False
_forget: tvm_ffi.Function | None = None


def usable_cores() -> int:
    """Those that the process may run on, or fewer if its quota of CPU time is less."""
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min([allowed or 1, *quotas(Path("/proc/self/cgroup"), Path("/sys/fs/cgroup"))])


def quotas(membership: Path, root: Path) -> Iterator[int]:
    """In cores, rounded up: those of the process's control groups and of all that hold them."""
    lines: list[str] = []
    with suppress(OSError):
        lines = membership.read_text().splitlines()
    for line in lines:
        _, controllers, path = line.split(":", 2)
        if controllers and "cpu" not in controllers.split(","):
            continue
        names = ("cpu.cfs_quota_us", "cpu.cfs_period_us") if controllers else ("cpu.max",)
        own = PurePosixPath(path.lstrip("/"))
        for group in (own, *own.parents):
            with suppress(OSError, ValueError):  # A group with no quota says "max", or -1.
                texts = [(root / controllers / group / name).read_text() for name in names]
                quota, period = map(int, " ".join(texts).split())
                if quota > 0:
                    yield math.ceil(quota / period)


def _setting(name: str) -> int | None:
    text = os.environ.get(name, "").partition(",")[0].strip()  # OpenMP's is a list, by nesting.
    return int(text) if text.isdecimal() else None


def thread_count() -> int:
    wanted = _setting("TVM_NUM_THREADS") or _setting("OMP_NUM_THREADS") or usable_cores()
    return min(wanted, MAX_THREADS)


def open_pool() -> None:
    """Settle the number of threads. Workers start with the first loop that is worth sharing."""
    global is_open, _forget
    spins = _setting("TVM_THREAD_POOL_SPIN_COUNT")
    _forget = core.function("forget_pool")
    core.function("open_pool")(thread_count(), SPINS if spins is None else min(spins, 2**31 - 1))
    is_open = True


def _in_child() -> None:
    """The child opens a pool at its first call, when it may have been given other cores."""
    global is_open
    is_open = False
    if _forget is not None:
        _forget()


os.register_at_fork(after_in_child=_in_child)
