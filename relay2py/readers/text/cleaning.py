"""Undoing what terminals and loggers do to text. Every line keeps its number."""

from __future__ import annotations

import re

_COLOUR = re.compile(r"\x1b\[[0-9;]*+[A-Za-z]")
_OPENING = re.compile(r"#\[version|\bdef @|\btype \w++(?:\[[\w, ]*+\])? \{|\bfn \(%|\bfree_var %")
_MAX_PREFIX = 200


def clean(text: str) -> str:
    text = text.removeprefix("\ufeff")
    if "\x1b" in text:
        text = _COLOUR.sub("", text)
    if "\n" not in text:  # Elsewhere a lone return is a progress bar's, and starts no line.
        text = text.replace("\r", "\n")
    return _without_line_prefixes(text)


def _without_line_prefixes(text: str) -> str:
    """Drop a mark that starts every line of a module, such as a time, a rank or a `> `."""
    opening = _OPENING.search(text)
    if not opening:
        return text
    prefix = text[text.rfind("\n", 0, opening.start()) + 1 : opening.start()]
    mark = prefix.strip()
    if (
        not mark
        or len(prefix) > _MAX_PREFIX
        or mark.startswith(("//", "/*", "*", "%", "let ", "("))
    ):
        return text
    parts = ["[0-9]++" if p.isdigit() else re.escape(p) for p in re.findall(r"[0-9]+|\S", mark)]
    spaced = "".join([rf"[ \t]*+{part}" for part in parts])
    pattern = re.compile(f"^{spaced} ?", re.MULTILINE)
    next_line = text.find("\n", opening.start()) + 1
    return pattern.sub("", text) if next_line and pattern.match(text, next_line) else text
