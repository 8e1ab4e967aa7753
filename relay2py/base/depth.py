"""Room on Python's stack for the compiler, as it reads and rewrites deeply nested programs."""

import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

MAX_FRAMES = 1_000_000

_lock = threading.Lock()
_holders = 0
_limit_before = 0
_thread = threading.local()


def _renew_lock() -> None:
    """A forked child may have inherited it from a thread that it does not have."""
    global _lock
    _lock = threading.Lock()


os.register_at_fork(after_in_child=_renew_lock)


@contextmanager
def shallow() -> Iterator[None]:
    """Leave the limit alone in this thread, for work on kernels: a running module asks for it,
    and a kernel has no nested blocks."""
    before, _thread.is_shallow = getattr(_thread, "is_shallow", False), True
    try:
        yield
    finally:
        _thread.is_shallow = before


@contextmanager
def deep_recursion() -> Iterator[None]:
    """Raise the process-wide recursion limit until the last thread that needs it is done.

    Since Python 3.11 a call between plain functions uses no C stack, so only the limit is in
    the way. Recursion through generators, `__call__` or `f(*args)` does use it: avoid those.
    """
    global _holders, _limit_before
    if getattr(_thread, "is_shallow", False):
        yield
        return
    with _lock:
        if _holders == 0:
            _limit_before = sys.getrecursionlimit()
            sys.setrecursionlimit(max(_limit_before, MAX_FRAMES))
        _holders += 1
    try:
        yield
    finally:
        with _lock:
            _holders -= 1
            if _holders == 0:
                sys.setrecursionlimit(_limit_before)
