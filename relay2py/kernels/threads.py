"""TVM's thread pools. Each thread that calls a parallel kernel gets one, with workers of its own.

A forked child inherits the forking thread's pool without its workers. It would wait for them for
ever, in its first parallel kernel or else at exit, and TVM has no way to drop a pool that does not
wait either. So the child finds the pool among TVM's thread-local variables, and empties it.
"""

from __future__ import annotations

import ctypes
import os
import sys
import threading
from typing import Any

import tvm_ffi

SPINS = 10_000  # A few milliseconds: longer than the gap between two kernels of one call.

forked_threads: set[int] = set()  # Those whose pool has no workers until they call `revive`.


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def configure() -> None:
    """TVM's own defaults use half of the cores, move the calling thread to the first, and keep
    idle workers busy for a good part of a second. A pool reads these when it starts."""
    os.environ.setdefault("TVM_NUM_THREADS", str(usable_cores()))
    os.environ.setdefault("TVM_BIND_THREADS", "0")
    os.environ.setdefault("TVM_THREAD_POOL_SPIN_COUNT", str(SPINS))


class _Pool(ctypes.Structure):
    """`tvm::runtime::ThreadPool`. `queues` is a vector: its start, its end and its storage's."""

    _fields_ = (
        ("workers", ctypes.c_int),
        ("workers_used", ctypes.c_int),
        ("caller_works", ctypes.c_uint8),
        ("queues", ctypes.c_size_t * 3),
        ("threads", ctypes.c_size_t),
    )

    def is_plausible(self) -> bool:
        start, end, limit = self.queues
        has_queues = end - start == self.workers * _WORD and 0 < start < end <= limit
        counts_fit = 1 <= self.workers_used <= self.workers and self.caller_works == 1
        return has_queues and counts_fit and self.threads != 0


class _Segment(ctypes.Structure):
    """`Elf64_Phdr`: a type, flags, an offset, two addresses and two sizes, and an alignment."""

    _fields_ = (
        ("kind", ctypes.c_uint32),
        ("_before", ctypes.c_uint32 * 9),
        ("size", ctypes.c_uint64),
        ("_after", ctypes.c_uint64),
    )


class _Library(ctypes.Structure):
    """`dl_phdr_info`."""

    _fields_ = (
        ("_address", ctypes.c_size_t),
        ("name", ctypes.c_char_p),
        ("segments", ctypes.POINTER(_Segment)),
        ("segment_count", ctypes.c_uint16),
        ("_between", ctypes.c_uint64 * 3),
        ("thread_locals", ctypes.c_size_t),
    )


_WORD = ctypes.sizeof(ctypes.c_size_t)
_THREAD_LOCAL_SEGMENT = 7
_RESET_POOL = "_ZN3tvm7runtime9threading15ResetThreadPoolEv"


def _own_pool() -> tuple[_Pool, str] | None:
    """This thread's pool if it has one, and the path of the library that made it."""
    found = []

    @ctypes.CFUNCTYPE(ctypes.c_int, ctypes.POINTER(_Library), ctypes.c_size_t, ctypes.c_void_p)
    def visit(pointer: Any, *_: Any) -> int:
        library = pointer.contents
        if (library.name or b"").endswith(b"/libtvm_runtime.so") and library.thread_locals:
            segments = library.segments[: library.segment_count]
            size = sum(s.size for s in segments if s.kind == _THREAD_LOCAL_SEGMENT)
            for offset in range(0, size - ctypes.sizeof(_Pool) + 1, _WORD):
                pool = _Pool.from_address(library.thread_locals + offset)
                if pool.is_plausible():
                    found.append((pool, os.fsdecode(library.name)))
        return 0

    # With Python's lock held, or a thread that imports a library could deadlock with this one.
    ctypes.PyDLL(None).dl_iterate_phdr(visit, None)
    return found[0] if len(found) == 1 else None


_forking = threading.local()


def _before_fork() -> None:
    _forking.found = _own_pool() if sys.platform == "linux" else None


def _in_child() -> None:
    if sys.platform != "linux":
        tvm_ffi.get_global_func("runtime.config_threadpool")(1, 1)  # Use no worker.
    elif _forking.found:
        pool, _forking.library = _forking.found
        pool.workers_used, pool.queues, pool.threads = 1, (0, 0, 0), 0
        forked_threads.add(threading.get_ident())


def revive() -> None:
    """Give a forked thread workers again. Most children never run a kernel, so this waits."""
    if threading.get_ident() in forked_threads and hasattr(_forking, "library"):
        forked_threads.clear()
        ctypes.CDLL(_forking.library)[_RESET_POOL]()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_child=_in_child)
