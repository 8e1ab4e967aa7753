"""Variables, where they are bound and where they are used, and patterns."""

from __future__ import annotations

import re

from relay2py import ir
from relay2py.ir import UNKNOWN, graph
from relay2py.readers.text.notes import NoteParser
from relay2py.readers.text.scanner import Scanner
from relay2py.readers.text.scopes import Scopes
from relay2py.readers.text.types import TypeParser

# TVM prints a name as the framework gave it: `serving_default:0`, `onnx::Conv_1`, `a/b;c`, `x y`.
_RUN = r"(?:[^\s,(){}=/]++|/(?![*/]))++"
_BINDER = re.compile(rf"%([\w./-]++(?: [\w./-]++)++(?=: )|{_RUN})")
_ATTACHED_TYPE = re.compile(r"(?<!:):(?:\Z|(?:u?int|b?float)[0-9]++\Z|(?:bool|fn|ref)\Z|\w++\[)")
_WORD = re.compile(r"\w++")
_NAME_TAIL = re.compile(r"(?:[.:/-]++\w++)*+")
_REBOUND = "-malformed-ir"  # TVM's mark on a variable that is bound a second time.


class VariableParser:
    def __init__(
        self, scanner: Scanner, types: TypeParser, notes: NoteParser, scopes: Scopes
    ) -> None:
        self.scanner, self.types, self.notes, self.scopes = scanner, types, notes, scopes
        # Names like `input.1`, which are more than a token, and their lengths by their first word.
        self._odd_names: set[str] = set()
        self._odd_lengths: dict[str, set[int]] = {}

    def parse_binder(self) -> ir.Var:
        """A new variable, with its annotation. The caller brings it into scope."""
        scanner = self.scanner
        if scanner.kind != "local":
            hint = f"a variable starts with %: `%{scanner.token}`" if scanner.kind == "name" else ""
            raise scanner.unexpected("a variable", hint)
        start = scanner.start
        name, end = self._binder_name()
        quoted = scanner.token[1] == '"'
        scanner.seek(end)
        type_: ir.Type = UNKNOWN
        if name.endswith(_REBOUND) and not quoted:
            name = name.removesuffix(_REBOUND)
            type_ = self.scopes.every_var.get(name, ir.Var(name)).type
        if not quoted:
            self._note_odd_name(name)
        if scanner.token == "{" and scanner.peek() == "virtual_device":
            scanner.advance()
            scanner.skip_item()
            scanner.expect("}")
        if scanner.accept(":"):
            type_ = self.types.parse_type()
        return ir.Var(name, type_, self.notes.origin(start, end, label=f"%{name}"))

    def _binder_name(self) -> tuple[str, int]:
        """The name that starts at this token, and where it ends."""
        scanner = self.scanner
        match = _BINDER.match(scanner.text, scanner.start, scanner.limit)
        if scanner.token[1] == '"' or not match:
            return scanner.unquote(scanner.token[1:]), scanner.end
        name = match[1].rstrip(";")
        head, _, tail = name.rpartition(":")
        if (
            name.endswith(":")
            or tail in self.types.type_params
            or tail in self.types.declared_types
        ):
            name = head or name
        elif attached := _ATTACHED_TYPE.search(name):  # As in `%x:int32`.
            name = name[: attached.start()]
        return name, scanner.start + 1 + len(name)

    def _note_odd_name(self, name: str) -> None:
        word = _WORD.match(name)
        if word and word[0] != name:
            self._odd_names.add(name)
            self._odd_lengths.setdefault(word[0], set()).add(len(name))

    def parse_variable(self) -> graph.Expr:
        """A use: the longest name in scope that the text spells here."""
        scanner = self.scanner
        name, start = scanner.token[1:], scanner.start
        if name in self._odd_lengths and (found := self._parse_optional_odd_variable(name)):
            return found
        name = scanner.unquote(name)
        if found := self.scopes.find(name):
            scanner.advance()
            return found
        end = scanner.end
        if not name.isdigit() and (tail := _NAME_TAIL.match(scanner.text, end, scanner.limit)):
            name, end = name + tail[0], tail.end()
        scanner.seek(end)
        return self.scopes.forward(name, scanner.since(start))

    def _parse_optional_odd_variable(self, word: str) -> graph.Expr | None:
        scanner = self.scanner
        first = scanner.start + 1
        for length in sorted(self._odd_lengths[word], reverse=True):
            end = first + length
            name = scanner.text[first:end]
            found = (
                self.scopes.find(name) if name in self._odd_names and end <= scanner.limit else None
            )
            if found and not _WORD.match(scanner.text, end):
                self._refuse_ambiguous(name)
                scanner.seek(end)
                return found
        return None

    def _refuse_ambiguous(self, name: str) -> None:
        head, _, index = name.rpartition(".")
        type_ = getattr(self.scopes.find(head), "type", None)
        if isinstance(type_, ir.TupleType) and index in map(str, range(len(type_.fields))):
            message = f"%{name} may be the variable of that name or a field of the tuple %{head}"
            raise self.scanner.error(
                message, code="ambiguous", hint="rename one of the two variables"
            )

    def parse_pattern(self) -> ir.Pattern:
        """A pattern, whose variables come into scope."""
        scanner = self.scanner
        if scanner.kind == "local":
            var = self.parse_binder()
            self.scopes.bind(var)
            return var
        if scanner.accept("_"):
            return ir.Wildcard()
        origin = scanner.here()
        if scanner.token == "(":
            return ir.TuplePattern(tuple(scanner.bracketed(self.parse_pattern, ")")), origin)
        name = scanner.expect_name("a pattern")
        fields = scanner.bracketed(self.parse_pattern, ")") if scanner.token == "(" else []
        return ir.ConstructorPattern(name, tuple(fields), origin)
