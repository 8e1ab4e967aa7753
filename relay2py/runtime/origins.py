"""From a frame of a generated function to the Relay operators that it is running."""

from __future__ import annotations

import ast
import linecache
from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple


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
            tree = ast.parse("".join(linecache.getlines(self._filename)))
        except SyntaxError:
            return {}
        lines = defaultdict(list)
        for node in ast.walk(tree):
            if isinstance(node, ast.Call) and getattr(node.func, "id", None) in self.calls:
                lines[node.func.id].append(node.lineno)  # type: ignore[attr-defined]
        return {
            (wrapper, line): ordinal
            for wrapper, found in lines.items()
            if len(found) == len(self.calls[wrapper])
            for ordinal, line in enumerate(sorted(found))
        }

    def ordinal(self, wrapper: str, line: int) -> int | None:
        """Which of the calls of `wrapper` stands on a line of the Python file."""
        return 0 if len(self.calls[wrapper]) == 1 else self._ordinals.get((wrapper, line))

    def at(self, wrapper: str, line: int) -> list[Operator]:
        ordinal = self.ordinal(wrapper, line)
        if ordinal is None:
            return [Operator("", operator.op, None) for operator in self.calls[wrapper][0]]
        return self.calls[wrapper][ordinal]
