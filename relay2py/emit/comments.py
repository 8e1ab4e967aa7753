"""The comment that says where a statement came from: `%0-%2, block.relay:3-5`."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

from relay2py import ir

MAX_RUNS = 3


def origins_of(binding: ir.Binding) -> list[ir.Origin]:
    """Of all the source's operators that the binding does the work of."""
    value = binding.value
    members = value.kernel.body.bindings if isinstance(value, ir.KernelCall) else [binding]
    return [each for member in members for each in (*member.origin.absorbed, member.origin)]


def source_operator(binding: ir.Binding) -> ir.Origin:
    """Of those that were merged into a call, the one that it is: a convolution, not its norm."""
    assert isinstance(binding.value, ir.Call)
    op, merged = binding.value.op, [binding.origin, *reversed(binding.origin.absorbed)]
    found = [origin for origin in merged if origin.op == op] or [o for o in merged if o.op]
    return found[0] if found else replace(binding.origin, op=op)


def comment(origins: list[ir.Origin]) -> str:
    labels = [origin.label[1:] for origin in origins]
    numbers = _runs({int(label) for label in labels if label.isdecimal() and len(label) < 10}, "%")
    placed = [origin for origin in origins if origin.line]
    if not placed:
        return numbers
    source = placed[-1].source
    lines = _runs({origin.line or 0 for origin in placed if origin.source is source}, "")
    return f"{numbers}, {file_name(source)}:{lines.replace(' ', ',')}".removeprefix(", ")


def file_name(source: ir.Source | None) -> str:
    """Without its folder, so that a module's text is the same wherever it was converted."""
    return source.name.replace("\\", "/").rsplit("/", 1)[-1] if source else "<program>"


def _runs(numbers: Iterable[int], sigil: str) -> str:
    runs: list[list[int]] = []
    for number in sorted(numbers):
        if runs and runs[-1][1] == number - 1:
            runs[-1][1] = number
        else:
            runs.append([number, number])
    if len(runs) > MAX_RUNS:
        return f"{sigil}{runs[0][0]}..{sigil}{runs[-1][1]}"
    return " ".join(f"{sigil}{a}" if a == b else f"{sigil}{a}-{sigil}{b}" for a, b in runs)
