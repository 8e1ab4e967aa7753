"""Highlighted listings, whose lines know the graph's nodes that they belong to."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import pygments
from pygments import token
from pygments.formatters import HtmlFormatter
from pygments.lexer import RegexLexer, words
from pygments.lexers import PythonLexer

MAX_LINE = 400  # Letters. A model's signature is one line of many kilobytes.
CHUNK = 100  # Lines that the browser lays out only when they come into view.
_PLAIN = (token.Name, token.Punctuation, token.Operator, token.Whitespace)
_KEYWORDS = ("def", "fn", "let", "if", "else", "match", "type", "ref", "ref_read", "ref_write")


class RelayLexer(RegexLexer):
    tokens: ClassVar[Any] = {
        "root": [
            (r"/\*.*?(\*/|$)|//.*|#\[.*", token.Comment),
            (r'"(\\.|[^"\\\n])*"', token.String),
            (r"%[\w.]+", token.Name.Variable),
            (r"@\w+|[a-z][\w.]*(?=\()(?<!fn)(?<!if)", token.Name.Function),
            (words(_KEYWORDS, suffix=r"\b"), token.Keyword),
            (r"\d[\w.]*", token.Number),
            (r"\w+|\s+|.", token.Text),
        ]
    }


def styles() -> str:
    return "\n".join(HtmlFormatter().get_token_style_defs(".code"))


def listing(text: str, language: str, nodes: Mapping[int, Sequence[int]] | None = None) -> str:
    """`nodes` are by line, from 1. Pygments escapes the text."""
    lines = [line.replace("\r", " ") for line in text.rstrip().split("\n")]
    shown = "\n".join(line[:MAX_LINE] + "…" * (len(line) > MAX_LINE) for line in lines)
    lexer = (RelayLexer if language == "relay" else PythonLexer)(stripnl=False)
    # Text that has no colour needs no element, and most text has none.
    tokens = [(token.Text if kind in _PLAIN else kind, t) for kind, t in lexer.get_tokens(shown)]
    marked = pygments.format(tokens, HtmlFormatter(nowrap=True)).split("\n")
    rows = []
    for number, line in enumerate(marked[: len(lines)], 1):
        own = " ".join(map(str, (nodes or {}).get(number, ())))
        linked = f' data-nodes="{own}"' if own else ""
        rows.append(f'<div data-line="{number}"{linked}>{line}</div>')
    chunks = [rows[start : start + CHUNK] for start in range(0, len(rows), CHUNK)]
    body = "".join(f'<div style="--lines:{len(c)}">{"".join(c)}</div>' for c in chunks)
    return f'<div class="code" style="--letters:{min(max(map(len, lines)), MAX_LINE)}">{body}</div>'
