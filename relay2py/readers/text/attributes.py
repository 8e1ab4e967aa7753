"""Attributes of calls and functions, as plain Python values."""

from __future__ import annotations

import re
from typing import Any

from relay2py.ir import ANY, RelayError, Sym, TensorType, TupleType, Type
from relay2py.readers.nodes import Metadata
from relay2py.readers.text.dimensions import DimParser
from relay2py.readers.text.references import Reference, parse_reference
from relay2py.readers.text.scanner import Scanner
from relay2py.readers.upgrade import is_ignored

_WORDS = {"None": None, "nullptr": None, "True": True, "False": False, "true": True, "false": False}
_NODE = re.compile(r"\[[\w.]*(?:attrs\.\w++|Attrs)\]")
# A device, a target, a map or a global: anywhere in a value, they make it more than plain data.
_NOT_PLAIN = re.compile(
    r"[\[\s]*+(?:[{']|[^\W\d][\w.]*+(?:\(| ++[^\s,)\]]))|\[[\[\s]*+meta\[(?!runtime)"
)
# Nodes of attributes that only say where a value is to be computed.
_PLACEMENT = re.compile(r"relay\.attrs\.(?:Compiler|OnDevice|DeviceCopy)Attrs")
_UNSET_DTYPES = ("void", "handle0x0")  # As earlier versions printed "".
_ALL = ""  # The key for a whole node of attributes that is lost, until `recover_lost`.


class AttributeParser:
    def __init__(self, scanner: Scanner, dims: DimParser, metadata: Metadata | None) -> None:
        self.scanner, self.dims, self.metadata = scanner, dims, metadata

    def at_attributes_node(self) -> bool:
        return self.scanner.token == "meta" and bool(
            _NODE.match(self.scanner.text, self.scanner.end, self.scanner.limit)
        )

    def parse_attribute(self, op: str, attrs: dict[str, Any]) -> None:
        """Add `name=value` to `attrs`. A value that was lost is left as its `Reference`."""
        scanner = self.scanner
        if scanner.token in attrs:
            raise scanner.error(f"the attribute {scanner.token} is given twice")
        name = scanner.advance()
        scanner.expect("=")
        if is_ignored(op, name):
            return scanner.skip_item()
        value = self._parse_value()
        attrs[name] = "" if name.endswith("dtype") and value in _UNSET_DTYPES else value

    def parse_function_attribute(self, attrs: dict[str, Any]) -> None:
        """As `parse_attribute`, but what is not plain data is dropped: it guides only TVM."""
        scanner = self.scanner
        name = scanner.advance()
        scanner.expect("=")
        if is_ignored("", name) or _NOT_PLAIN.match(scanner.text, scanner.start, scanner.limit):
            return scanner.skip_item()
        if scanner.token == "meta":
            value = parse_reference(scanner).look_up(self.metadata)
        else:
            value = self._parse_value()
        if name == "Primitive" and isinstance(value, Reference):
            value = 1  # TVM sets it to 1 or leaves it out.
        # TVM 0.6 printed them all as one map.
        given = value if name == "__dict__" and isinstance(value, dict) else {name: value}
        attrs.update({key: item for key, item in given.items() if _is_plain(item)})

    def parse_attributes_node(self, op: str) -> dict[str, Any]:
        """The attributes in an operator call's trailing `meta[relay.attrs.X][n]`."""
        reference = parse_reference(self.scanner)
        if not op:
            return {}
        attrs = reference.look_up(self.metadata)
        if attrs is reference:
            return {} if _PLACEMENT.fullmatch(reference.type_key) else {_ALL: reference}
        if not isinstance(attrs, dict):
            raise RelayError(f"{reference} holds no attributes", reference.origin)
        return attrs

    def _parse_value(self) -> object:
        scanner = self.scanner
        token = scanner.token
        if token == "[":
            return tuple(scanner.bracketed(self._parse_value, "]"))
        if scanner.kind == "string":
            return scanner.unquote(scanner.advance())
        if token in self.dims.symbols or (token == "-" and scanner.peek() in self.dims.symbols):
            return self.dims.parse_polynomial()
        if scanner.kind == "number" or token == "-":
            return self._parse_numeric_value()
        if token in _WORDS:
            return _WORDS[scanner.advance()]
        if token == "(":  # TVM 0.7 printed None as `(nullptr)`.
            items = tuple(scanner.bracketed(self._parse_value, ")"))
            return None if items == (None,) else items
        if token == "meta":
            reference = parse_reference(scanner)
            value = reference.look_up(self.metadata)
            if value is not reference and not _is_plain(value):
                message = f"expected an attribute's value, found {reference}"
                raise RelayError(message, reference.origin, code="syntax")
            return value
        if scanner.accept("?"):
            return ANY
        hint = f'write a string in quotes: "{token}"' if scanner.kind == "name" else ""
        raise scanner.unexpected("an attribute's value", hint)

    def _parse_numeric_value(self) -> float | Sym:
        scanner = self.scanner
        sign = -1 if scanner.accept("-") else 1
        if scanner.kind != "number":
            raise scanner.unexpected("a number")
        value = sign * scanner.parse_number().value
        if isinstance(value, int) and scanner.token in ("+", "-", "*"):
            return self.dims.parse_polynomial(value)
        return value


def _is_plain(value: object) -> bool:
    if isinstance(value, tuple):
        return all([_is_plain(item) or item is None for item in value])  # noqa: C419
    return isinstance(value, int | float | str | Sym)


def _find_lost(value: object) -> Reference | None:
    if isinstance(value, tuple):
        return next(filter(None, [_find_lost(item) for item in value]), None)
    return value if isinstance(value, Reference) else None


def recover_lost(op: str, attrs: dict[str, Any], noted_type: Type | None) -> None:
    """Replace the values that went with the metadata where that is certain, or else raise."""
    if node := attrs.pop(_ALL, None):
        shaped = op in ("broadcast_to", "collapse_sum_to")
        if not (shaped and isinstance(noted_type, TensorType) and noted_type.is_static):
            raise node.lost(f"the attributes of {op} are")
        attrs["shape"] = noted_type.shape
    for name, value in attrs.items():
        if reference := _find_lost(value):
            found = None
            if (op, name) == ("split", "indices_or_sections"):
                found = _split_points(value, attrs.get("axis", 0), noted_type)
            if found is None:
                raise reference.lost(f"the attribute {name} of {op} is")
            attrs[name] = found


def _split_points(
    lost: Reference | tuple[object, ...], axis: object, result: Type | None
) -> int | tuple[int, ...] | None:
    """A split's sections or indices, from the type of its result."""
    if not isinstance(result, TupleType) or not result.fields:
        return None
    if isinstance(lost, Reference):
        return len(result.fields)
    points = [0]
    for part in result.fields[:-1]:
        if not (isinstance(part, TensorType) and isinstance(axis, int)):
            return None
        extent = part.shape[axis] if -part.rank <= axis < part.rank else None
        if not isinstance(extent, int):
            return None
        points.append(points[-1] + extent)
    return tuple(points[1:]) if len(points) == len(lost) + 1 else None
