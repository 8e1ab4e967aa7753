"""Programs as people hold them, to IR."""

import sys
from pathlib import Path

from relay2py.ir import Module


def parse(text: str, *, name: str = "<text>", module: int | None = None) -> Module:
    """Read Relay text. `module` picks one of several in a log."""
    from relay2py.readers.text import parse_text

    return parse_text(text, name, module=module)


def load(path: str | Path, *, module: int | None = None) -> Module:
    """Read a program from a file, or from standard input if `path` is "-"."""
    text = sys.stdin.read() if path == "-" else Path(path).read_text(encoding="utf-8")
    return parse(text, name=str(path), module=module)
