"""The line of each binding in a TVMScript file.

TVM keeps a call's position only if none of its arguments is itself a call. The others are found
by the name that they assign, or else belong to the statement that uses them, which comes next.
"""

from __future__ import annotations

import re

from tvm import relax

from relay2py import ir


def find_line(source: ir.Source, pattern: str, first: int = 1) -> int | None:
    wanted, lines = re.compile(pattern), source.lines
    return next((n for n in range(first, len(lines) + 1) if wanted.match(lines[n - 1])), None)


def lines_of(
    source: ir.Source, bindings: list[relax.Binding], first: int | None
) -> list[int | None]:
    """`first` is the line from which the bindings stand, in order."""
    if not (source.text and first):
        return [None] * len(bindings)
    found: list[int | None] = []
    for binding in bindings:
        line = getattr(binding.value.span, "line", None)
        if line is None and binding.var.name in source.text:
            line = find_line(source, rf"\s*{re.escape(binding.var.name)}\s*[:=]", first)
        found.append(line)
        first = line or first
    following = find_line(source, r"\s*return\b", first)
    for position in reversed(range(len(found))):
        following = found[position] = found[position] or following
    return found
