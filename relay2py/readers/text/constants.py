"""Constants: literals, and `meta[relay.Constant][n]` with its data or without it."""

from __future__ import annotations

import re
from functools import cached_property

import numpy as np

from relay2py import ir
from relay2py.ir import FLOATS, INTEGERS, UNKNOWN, RelayError
from relay2py.readers.nodes import Metadata
from relay2py.readers.text.literals import scalar
from relay2py.readers.text.notes import NoteParser
from relay2py.readers.text.references import parse_reference
from relay2py.readers.text.scanner import Scanner
from relay2py.readers.text.types import TypeParser

_CONSTANT_TYPE = re.compile(
    r"meta\[relay\.Constant\]\[([0-9]{1,18})\](?: /\* [^\s*]++ \*/)?[ \t]*+/\* ty="
    r"([^\n*=]*?)(?:span=|\*/)"
)
PRINTED_DIGITS = 6  # Of a float, by TVM.


class ConstantParser:
    """`extent` is where the module starts and ends in the text."""

    def __init__(
        self,
        scanner: Scanner,
        types: TypeParser,
        notes: NoteParser,
        metadata: Metadata | None,
        extent: tuple[int, int],
    ) -> None:
        self.scanner, self.types, self.notes, self.metadata = scanner, types, notes, metadata
        self.short_floats: set[ir.Constant] = set()  # Literals that TVM may have rounded.
        self._extent = extent
        self._constants: dict[int, ir.Constant | ir.Absent] = {}

    def parse_literal(self, sign: int = 1) -> ir.Constant:
        scanner = self.scanner
        if scanner.kind != "number":
            return ir.Constant(np.array(scanner.advance() == "True"))
        start = scanner.start
        number = scanner.parse_number()
        dtype = number.dtype
        if dtype is None and isinstance(noted := self.notes.read()[0], ir.TensorType):
            # Before 0.9, only the comment tells an int64 or a float64 from an int32.
            allowed = FLOATS if isinstance(number.value, float) else FLOATS + INTEGERS
            dtype = noted.dtype if noted.dtype in allowed and not noted.shape else None
        try:
            constant = ir.Constant(scalar(sign * number.value, dtype))
        except ValueError as error:
            raise RelayError(str(error), scanner.since(start), code="syntax") from None
        if constant.data.dtype.kind == "f" and number.digits <= PRINTED_DIGITS:
            self.short_floats.add(constant)
        return constant

    def parse_meta_constant(self) -> ir.Constant | ir.Absent:
        """What a `meta[...]` stands for as an expression."""
        reference = parse_reference(self.scanner)
        if reference.type_key != "relay.Constant":
            message = f"expected an expression, found {reference}"
            raise RelayError(message, reference.origin, code="syntax")
        index, name = reference.index, str(reference)
        if index in self._constants:
            return self._constants[index]
        data = reference.look_up(self.metadata)
        if data is reference:
            self._constants[index] = ir.Absent(name, self._absent_type(index), reference.origin)
        else:
            self._constants[index] = ir.Constant(data, name)
        return self._constants[index]

    def _absent_type(self, index: int) -> ir.Type:
        if index not in self._constant_comments:
            return UNKNOWN
        try:
            type_ = self.types.parse_type_at(*self._constant_comments[index])
        except RelayError as error:
            if error.code in ("dtype", "limit"):
                raise
            return UNKNOWN
        return type_ if isinstance(type_, ir.TensorType) else UNKNOWN

    @cached_property
    def _constant_comments(self) -> dict[int, tuple[int, int]]:
        """Where each constant's type is noted. TVM notes it once, not always at the first use."""
        matches = _CONSTANT_TYPE.finditer(self.scanner.text, *self._extent)
        return {int(match[1]): match.span(2) for match in matches}
