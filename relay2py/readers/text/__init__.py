"""Relay text, as any TVM from 0.6 to 0.19 printed it or as a person wrote it."""

from __future__ import annotations

from relay2py import ir
from relay2py.ir.depth import deep_recursion
from relay2py.ir.flatten import flatten
from relay2py.readers import limits
from relay2py.readers.text.definitions import ModuleParser
from relay2py.readers.text.logs import Found, choose_module
from relay2py.readers.text.references import SAVE_WHOLE, Table
from relay2py.readers.text.scanner import Lines
from relay2py.readers.text.types import TypeParser

__all__ = ["parse_text", "parse_type"]


def parse_text(text: str, name: str = "<text>", *, module: int | None = None) -> ir.Module:
    """The program in `text`, unchecked. `module` picks one of several in a log, from 1."""
    if len(text) > limits.MAX_TEXT_BYTES:
        message = f"{name} is too large: the limit is {limits.MAX_TEXT_BYTES >> 20} MiB of text"
        raise ir.RelayError(message, code="limit")
    lines = Lines(ir.Source(name, text.removeprefix("\ufeff")))
    found = choose_module(lines, module)
    extent = (found.start, found.items[-1].end if found.items else found.start)
    parser = ModuleParser(lines, _read_metadata(lines, found), extent)
    with deep_recursion():
        types = parser.parse_types(found.items)
        graphs = parser.parse_functions(found.items)
        if found.damage:
            raise found.damage
        functions = {global_name: flatten(function) for global_name, function in graphs.items()}
    # A lone primitive function is a kernel of ours, whose floats are printed in full.
    if parser.rounded_scale and not all(f.attrs.get("Primitive") for f in functions.values()):
        message = "TVM prints qnn scales to six digits, which can change a quantised result"
        ir.warn(message, parser.rounded_scale, hint=SAVE_WHOLE)
    return ir.Module(functions, types, lines.source)


def parse_type(text: str) -> ir.Type:
    """The type that `text` spells, such as `Tensor[(1, ?), float32]`."""
    with deep_recursion():
        return TypeParser(Lines(ir.Source("<type>", text))).parse_type_at(0, len(text))


def _read_metadata(lines: Lines, found: Found) -> Table | None:
    if found.metadata is None:
        return None
    from relay2py.readers.nodes import Metadata

    start, end = found.metadata
    try:
        return Metadata(lines.source.text[start:end])
    except ir.RelayError as error:
        error.origin = lines.origin(start - 1, start)
        raise
