"""Room on Python's stack for deeply nested programs and deep recursion."""

import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

MAX_FRAMES = 1_000_000

_lock = threading.Lock()
_holders = 0
_limit_before = 0


def _renew_lock() -> None:
    """A forked child may have inherited it from a thread that it does not have."""
    global _lock
    _lock = threading.Lock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_renew_lock)


@contextmanager
def deep_recursion() -> Iterator[None]:
    """Raise the process-wide recursion limit until the last thread that needs it is done.

    Since Python 3.11 a call between plain functions uses no C stack, so only the limit is in
    the way. Recursion through generators, `__call__` or `f(*args)` does use it: avoid those.
    """
    global _holders, _limit_before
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
