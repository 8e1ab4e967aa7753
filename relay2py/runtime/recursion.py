"""Recursion deeper than Python's limit, without changing the limit for anyone else.

A thread's calls count against the limit apart from those of other threads. So a function that comes
near it goes on in a new thread, and waits for that.
"""

from __future__ import annotations

import contextvars
import functools
import itertools
import sys
import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TypeVar, TypeVarTuple

Args = TypeVarTuple("Args")
T = TypeVar("T")

MAX_CALLS = 1_000_000
CALLS_PER_LOOK = 16  # Measuring the stack takes longer than most calls do.
SPARE_FRAMES = 200  # For the calls between two looks, and for a kernel's or a callback's own.
MAX_FRAMES = 4000  # In one thread, whatever the limit: before 3.12 they take the C stack too.


class TooDeep(RecursionError):
    pass


@dataclass(frozen=True)
class _Descent:
    """The threads that carry one call."""

    calls: int = 0  # In those that wait.
    abandoned: threading.Event = field(default_factory=threading.Event)


class _Thread(threading.local):
    def __init__(self) -> None:
        self.should_look = itertools.cycle([True] + [False] * (CALLS_PER_LOOK - 1))
        self.descent: _Descent | None = None


_thread = _Thread()


def recursive(function: Callable[[*Args], T]) -> Callable[[*Args], T]:
    """Decorates a function whose calls may nest without bound."""

    @functools.wraps(function)
    def call(*args: *Args) -> T:
        if next(_thread.should_look) and _is_near_limit():
            return _in_new_thread(functools.partial(function, *args))
        return function(*args)

    return call


def _usable_frames() -> int:
    limit = sys.getrecursionlimit()
    return min(max(limit - SPARE_FRAMES, limit // 2), MAX_FRAMES)


def _is_near_limit() -> bool:
    if _thread.descent and _thread.descent.abandoned.is_set():
        raise KeyboardInterrupt
    try:
        sys._getframe(_usable_frames())
    except ValueError:
        return False
    return True


def _in_new_thread(work: Callable[[], T]) -> T:
    above = _thread.descent or _Descent()
    descent = _Descent(above.calls + _usable_frames() // 2, above.abandoned)  # Two frames a call.
    if descent.calls > MAX_CALLS:
        raise TooDeep(f"the recursion is more than {MAX_CALLS:,} calls deep; does it end?")
    results: list[T] = []
    errors: list[BaseException] = []

    def carry_on() -> None:
        _thread.descent = descent
        try:
            results.append(work())
        except TooDeep as error:
            errors.append(error.with_traceback(None))  # Or it would hold on to every frame.
        except BaseException as error:
            errors.append(error)

    thread = threading.Thread(target=contextvars.copy_context().run, args=[carry_on], daemon=True)
    try:
        thread.start()
    except RuntimeError as error:
        raise TooDeep(f"the recursion is over {above.calls:,} calls deep, and {error}") from None
    try:
        thread.join()
    except KeyboardInterrupt:
        descent.abandoned.set()
        raise
    if errors:
        raise errors.pop()
    return results[0]
