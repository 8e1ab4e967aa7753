"""Letting the process exit while daemon threads run kernels.

Once Python is shutting down it ends any thread that asks for its lock back, and if that thread is
returning from TVM the process aborts. So at exit kernels start to keep the lock, and those that
have already given it up are waited for. No thread is stopped, and a call costs nothing more.
"""

from __future__ import annotations

import atexit
import sys
import threading
import time
from collections.abc import Iterable
from types import FrameType
from typing import Any

import tvm
import tvm_ffi

from relay2py.kernels import jit

POLL_SECONDS = 0.002
_CALLERS = ("relay2py.runtime.handles", "tvm.runtime._tensor")


def settle_at_exit(programs: Iterable[Any]) -> None:
    """`programs` is read when the process exits."""
    atexit.register(_settle, programs)


def _settle(programs: Iterable[Any]) -> None:
    if not any(thread.daemon for thread in threading.enumerate()):
        return
    jit.lock.acquire()  # For good: only this thread may still compile.
    alive = list(programs)
    kernels = [kernel.registered for program in alive for kernel in program.kernels.values()]
    for function in (*kernels, *vars(tvm.runtime._ffi_api).values()):  # The latter copy tensors.
        if isinstance(function, tvm_ffi.Function):
            function.release_gil = False
    modules = {id(program.namespace) for program in alive}
    for thread, frame in sys._current_frames().items():
        if id(frame.f_globals) in modules or frame.f_globals.get("__name__") in _CALLERS:
            _wait_to_leave(thread, frame, frame.f_lasti)


def _wait_to_leave(thread: int, frame: FrameType, instruction: int) -> None:
    while sys._current_frames().get(thread) is frame and frame.f_lasti == instruction:
        time.sleep(POLL_SECONDS)
