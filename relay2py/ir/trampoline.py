"""Recursion that uses no stack, for walks along chains of any length.

A task is a generator. It yields another task to call it, and is sent that task's result.
"""

from collections.abc import Generator
from typing import Any, TypeAlias, TypeVar

T = TypeVar("T")
Task: TypeAlias = Generator[Any, Any, T]


def run(task: Task[T]) -> T:
    """The result of `task`. An exception ends all the tasks: callers cannot catch it."""
    stack: list[Task[Any]] = [task]
    result: Any = None
    while stack:
        try:
            stack.append(stack[-1].send(result))
            result = None
        except StopIteration as done:
            stack.pop()
            result = done.value
    return result
