"""From a frame of a generated function to the Relay operators that it is running."""

from __future__ import annotations

import linecache
from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

from relay2py.base.errors import RelayError
from relay2py.runtime import manifest


class Operator(NamedTuple):
    label: str  # "%7", or "" where the source gives the value no name.
    op: str
    line: int | None


class Origins:
    """`rows` has one for each call of a wrapper, in the file's order: its name, then its operators.

    Calls are found by counting and not by line number, so the table outlasts edits to the file.
    """

    def __init__(self, rows: Sequence[Sequence], filename: str) -> None:
        self._filename = filename
        self.calls: dict[str, list[list[Operator]]] = defaultdict(list)
        for wrapper, *operators in rows:
            self.calls[wrapper].append([Operator(*operator) for operator in operators])

    @cached_property
    def _ordinals(self) -> dict[tuple[str, int], int]:
        try:
            found = manifest.parse("".join(linecache.getlines(self._filename)), self._filename)
        except RelayError:  # There is no text, or no longer the module's.
            return {}
        return {
            (name, line): ordinal
            for name, wrapper in found.wrappers.items()
            if len(wrapper.calls) == len(self.calls.get(name, ()))
            for ordinal, lines in enumerate(wrapper.calls)
            for line in lines
        }

    def ordinal(self, wrapper: str, line: int) -> int | None:
        """Which of the calls of `wrapper` stands on a line of the Python file."""
        return 0 if len(self.calls[wrapper]) == 1 else self._ordinals.get((wrapper, line))

    def at(self, wrapper: str, line: int) -> list[Operator]:
        ordinal = self.ordinal(wrapper, line)
        if ordinal is None:
            return [Operator("", operator.op, None) for operator in self.calls[wrapper][0]]
        return self.calls[wrapper][ordinal]
