"""The `/* ty=... span=... */` comments that TVM prints after a value."""

from __future__ import annotations

import re

from relay2py.ir import Origin, RelayError, Type
from relay2py.readers.text.scanner import Scanner
from relay2py.readers.text.types import TypeParser

_NOTE = re.compile(r"[ \t]*+/\*[ \t]*+([^\n]*?)\*/")
_SPAN_POSITION = re.compile(r":-?[0-9]+:-?[0-9]+\Z")


class NoteParser:
    def __init__(self, scanner: Scanner, types: TypeParser) -> None:
        self.scanner, self.types = scanner, types
        self._noted_types: dict[str, Type | None] = {}

    def read(self) -> tuple[Type | None, str]:
        """The type and the span in the comments just after the last token read."""
        noted_type, span, offset = None, "", self.scanner.previous_end
        while offset < self.scanner.start and (
            note := _NOTE.match(self.scanner.text, offset, self.scanner.start)
        ):
            body, offset = note[1].rstrip(), note.end()
            if body.startswith(("ty=", "span=")):
                type_text, _, position = body.partition("span=")
                span = _SPAN_POSITION.sub("", position) or span
                if type_text and noted_type is None:
                    noted_type = self._noted_type(type_text, note.start(1))
            elif " " not in body:  # TVM 0.8 printed a span as a comment of its own.
                span = body
        return noted_type, span

    def origin(
        self, start: int, end: int, *, label: str = "", op: str = "", args: tuple[Origin, ...] = ()
    ) -> Origin:
        """The origin of what has just been read, with what its comments say."""
        noted_type, span = self.read()
        line, column = self.scanner.lines.place(start)
        width = max(end - start, 1)
        return Origin(
            self.scanner.lines.source, line, column, width, label, span, op, args, noted_type
        )

    def _noted_type(self, text: str, offset: int) -> Type | None:
        if text not in self._noted_types:
            try:
                self._noted_types[text] = self.types.parse_type_at(offset + 3, offset + len(text))
            except RelayError:  # A comment that cannot be read is no error.
                self._noted_types[text] = None
        return self._noted_types[text]
