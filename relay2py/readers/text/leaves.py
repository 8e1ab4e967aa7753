"""The leaves of expressions: variables, patterns, literals and constants."""

from __future__ import annotations

import re
from functools import cached_property

import numpy as np

from relay2py import ir
from relay2py.ir import FLOATS, INTEGERS, UNKNOWN, Origin, RelayError, graph
from relay2py.readers.nodes import Metadata
from relay2py.readers.text.attributes import AttributeParser
from relay2py.readers.text.literals import scalar
from relay2py.readers.text.references import Reference
from relay2py.readers.text.scanner import Lines
from relay2py.readers.text.scopes import Scopes

# TVM prints a name as the framework gave it: `serving_default:0`, `onnx::Conv_1`, `a/b;c`, `x y`.
_RUN = r"(?:[^\s,(){}=/]++|/(?![*/]))++"
_BINDER = re.compile(rf"%([\w./-]++(?: [\w./-]++)++(?=: )|{_RUN})")
_ATTACHED_TYPE = re.compile(r"(?<!:):(?:\Z|(?:u?int|b?float)[0-9]++\Z|(?:bool|fn|ref)\Z|\w++\[)")
_WORD = re.compile(r"\w++")
_NAME_TAIL = re.compile(r"(?:[.:/-]++\w++)*+")
_CONSTANT_TYPE = re.compile(
    r"meta\[relay\.Constant\]\[([0-9]{1,18})\](?: /\* [^\s*]++ \*/)?[ \t]*+/\* ty="
    r"([^\n*=]*?)(?:span=|\*/)"
)
_REBOUND = "-malformed-ir"  # TVM's mark on a variable that is bound a second time.
PRINTED_DIGITS = 6


class LeafParser(AttributeParser):
    def __init__(self, lines: Lines, metadata: Metadata | None, extent: tuple[int, int]) -> None:
        super().__init__(lines, metadata)
        self.scopes = Scopes()
        self.short_floats: set[ir.Constant] = set()  # Literals that TVM may have rounded.
        self._extent = extent
        # Names like `input.1`, which are more than a token, and their lengths by their first word.
        self._odd_names: set[str] = set()
        self._odd_lengths: dict[str, set[int]] = {}
        self._constants: dict[int, ir.Constant | ir.Absent] = {}

    def parse_binder(self) -> ir.Var:
        """A new variable, with its annotation. The caller brings it into scope."""
        if self.kind != "local":
            hint = f"a variable starts with %: `%{self.token}`" if self.kind == "name" else ""
            raise self.unexpected("a variable", hint)
        start = self.start
        name, end = self._binder_name()
        quoted = self.token[1] == '"'
        self.seek(end)
        type_: ir.Type = UNKNOWN
        if name.endswith(_REBOUND) and not quoted:
            name = name.removesuffix(_REBOUND)
            type_ = self.scopes.every_var.get(name, ir.Var(name)).type
        if not quoted:
            self._note_odd_name(name)
        if self.token == "{" and self.peek() == "virtual_device":
            self.advance()
            self.skip_item()
            self.expect("}")
        if self.accept(":"):
            type_ = self.parse_type()
        return ir.Var(name, type_, self.noted_origin(start, end, label=f"%{name}"))

    def _binder_name(self) -> tuple[str, int]:
        """The name that starts at this token, and where it ends."""
        match = _BINDER.match(self.text, self.start, self.limit)
        if self.token[1] == '"' or not match:
            return self.unquote(self.token[1:]), self.end
        name = match[1].rstrip(";")
        head, _, tail = name.rpartition(":")
        if name.endswith(":") or tail in self.type_params or tail in self.declared_types:
            name = head or name
        elif attached := _ATTACHED_TYPE.search(name):  # As in `%x:int32`.
            name = name[: attached.start()]
        return name, self.start + 1 + len(name)

    def _note_odd_name(self, name: str) -> None:
        word = _WORD.match(name)
        if word and word[0] != name:
            self._odd_names.add(name)
            self._odd_lengths.setdefault(word[0], set()).add(len(name))

    def parse_variable(self) -> graph.Expr:
        """A use: the longest name in scope that the text spells here."""
        name, start = self.token[1:], self.start
        if name in self._odd_lengths and (found := self._parse_odd_variable(name)):
            return found
        name = self.unquote(name)
        if found := self.scopes.find(name):
            self.advance()
            return found
        end = self.end
        if not name.isdigit() and (tail := _NAME_TAIL.match(self.text, end, self.limit)):
            name, end = name + tail[0], tail.end()
        self.seek(end)
        return self.scopes.forward(name, self.since(start))

    def _parse_odd_variable(self, word: str) -> graph.Expr | None:
        first = self.start + 1
        for length in sorted(self._odd_lengths[word], reverse=True):
            end = first + length
            name = self.text[first:end]
            found = (
                self.scopes.find(name) if name in self._odd_names and end <= self.limit else None
            )
            if found and not _WORD.match(self.text, end):
                self._refuse_ambiguous(name)
                self.seek(end)
                return found
        return None

    def _refuse_ambiguous(self, name: str) -> None:
        head, _, index = name.rpartition(".")
        type_ = getattr(self.scopes.find(head), "type", None)
        if isinstance(type_, ir.TupleType) and index in map(str, range(len(type_.fields))):
            message = f"%{name} may be the variable of that name or a field of the tuple %{head}"
            raise self.error(message, code="ambiguous", hint="rename one of the two variables")

    def parse_pattern(self) -> ir.Pattern:
        """A pattern, whose variables come into scope."""
        if self.kind == "local":
            var = self.parse_binder()
            self.scopes.bind(var)
            return var
        if self.accept("_"):
            return ir.Wildcard()
        origin = self.here()
        if self.token == "(":
            return ir.TuplePattern(tuple(self.bracketed(self.parse_pattern, ")")), origin)
        name = self.expect_name("a pattern")
        fields = self.bracketed(self.parse_pattern, ")") if self.token == "(" else []
        return ir.ConstructorPattern(name, tuple(fields), origin)

    def parse_literal(self, sign: int = 1) -> ir.Constant:
        if self.kind != "number":
            return ir.Constant(np.array(self.advance() == "True"))
        start = self.start
        number = self.parse_number()
        dtype = number.dtype
        if dtype is None and isinstance(noted := self.notes()[0], ir.TensorType):
            # Before 0.9, only the comment tells an int64 or a float64 from an int32.
            allowed = FLOATS if isinstance(number.value, float) else FLOATS + INTEGERS
            dtype = noted.dtype if noted.dtype in allowed and not noted.shape else None
        try:
            constant = ir.Constant(scalar(sign * number.value, dtype))
        except ValueError as error:
            raise RelayError(str(error), self.since(start), code="syntax") from None
        if constant.data.dtype.kind == "f" and number.digits <= PRINTED_DIGITS:
            self.short_floats.add(constant)
        return constant

    def constant(self, reference: Reference) -> ir.Constant | ir.Absent:
        """What a `meta[...]` stands for as an expression."""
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
            type_ = self.parse_type_at(*self._constant_comments[index])
        except RelayError as error:
            if error.code in ("dtype", "limit"):
                raise
            return UNKNOWN
        return type_ if isinstance(type_, ir.TensorType) else UNKNOWN

    @cached_property
    def _constant_comments(self) -> dict[int, tuple[int, int]]:
        """Where each constant's type is noted. TVM notes it once, not always at the first use."""
        matches = _CONSTANT_TYPE.finditer(self.text, *self._extent)
        return {int(match[1]): match.span(2) for match in matches}

    def noted_origin(
        self, start: int, end: int, *, label: str = "", op: str = "", args: tuple[Origin, ...] = ()
    ) -> Origin:
        """The origin of what has just been read, with what its comments say."""
        noted_type, span = self.notes()
        line, column = self.lines.place(start)
        width = max(end - start, 1)
        return Origin(self.lines.source, line, column, width, label, span, op, args, noted_type)
