"""Programs as people hold them, to IR."""

from relay2py.readers.formats import load, parse

__all__ = ["load", "parse"]
