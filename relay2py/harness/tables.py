"""Plain tables, whose rows are never wrapped, so that `grep` and `sort` work on them."""

from collections.abc import Sequence


def table(headings: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    """A heading that starts with `>` makes its column flush right."""
    lines = [[heading.removeprefix(">") for heading in headings], *rows]
    widths = [max(map(len, column)) for column in zip(*lines)]
    aligns = [str.rjust if heading.startswith(">") else str.ljust for heading in headings]
    return "\n".join(
        "  ".join(align(cell, width) for align, cell, width in zip(aligns, line, widths)).rstrip()
        for line in lines
    )
