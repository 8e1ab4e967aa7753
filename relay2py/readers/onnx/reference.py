"""Write the table of operators in docs/onnx.md: `python -m relay2py.readers.onnx.reference`."""

from __future__ import annotations

from pathlib import Path

from relay2py.readers.onnx.support import FAMILIES
from relay2py.readers.onnx.table import CONVERTERS

HEADER = "| Family | Operators | Limits |\n|---|---|---|\n"


def table() -> str:
    rows = []
    for family in FAMILIES.split():
        by_limits: dict[str, list[str]] = {}
        for (domain, op), converter in sorted(CONVERTERS.items()):
            if converter.rule.__module__.endswith(f".{family}"):
                name = f"{domain}.{op}" if domain else op
                by_limits.setdefault(converter.limits, []).append(f"`{name}`")
        rows += [
            f"| {family.capitalize()} | {', '.join(names)} | {limits} |\n"
            for limits, names in sorted(by_limits.items())
        ]
    return HEADER + "".join(rows)


def refreshed(page: str) -> str:
    """The page, with the table as the converters now have it."""
    before, _, rest = page.partition(HEADER)
    _, gap, after = rest.partition("\n\n")
    return before + table() + gap[1:] + after


if __name__ == "__main__":
    path = Path("docs/onnx.md")
    path.write_text(refreshed(path.read_text()))
