"""Letting the process exit while daemon threads run kernels.

Once Python is shutting down it ends any thread that asks for its lock back, and if that thread is
returning from a PackedFunc the process aborts. So at exit kernels start to keep the lock, and those
that have already given it up are waited for. No thread is stopped.
"""

from __future__ import annotations

import atexit
import os
import threading
import time
import weakref
from collections.abc import Callable

import tvm_ffi

from relay2py.runtime import ffi, locks

POLL_SECONDS = 0.002
COPY_SECONDS = 0.1  # For a copy by one of TVM's own tensors, which does not say when it is done.

_calls: set[object] = set()  # A token for each that may have given up the lock.
_functions: weakref.WeakKeyDictionary[object, tvm_ffi.Function] = weakref.WeakKeyDictionary()
_is_exiting = False


def awaited(function: tvm_ffi.Function) -> Callable[..., None]:
    """`function`, such that the process does not exit in the middle of it."""

    def call(*args: object) -> None:
        token = object()
        try:
            _calls.add(token)
            function(*args)
        finally:
            _calls.discard(token)

    function.release_gil = not _is_exiting
    _functions[call] = function
    return call


@atexit.register
def _settle() -> None:
    global _is_exiting
    if not any(thread.daemon for thread in threading.enumerate()):
        return
    locks.loading.acquire()  # For good: only this thread may still compile.
    _is_exiting, copies = True, ffi.tvm_copy_functions()
    for function in (*_functions.values(), *copies):
        function.release_gil = False
    running = set(_calls)
    time.sleep(COPY_SECONDS if copies else 0)
    while running & _calls:
        time.sleep(POLL_SECONDS)


os.register_at_fork(after_in_child=_calls.clear)
