"""Python names for what the source names. No text from the input reaches code any other way."""

from __future__ import annotations

import builtins
import keyword
import re
from collections import Counter
from collections.abc import Iterable

from relay2py import ir

MAX_LENGTH = 64
MAX_SPAN_LENGTH = 32
# What generated code itself needs, and names that linters take for digits.
RESERVED = frozenset(
    [*keyword.kwlist, "annotations", "globals", "int", "isinstance", "max", "min", "object"]
    + ["staticmethod", "tuple", "_", "l", "I", "O"]
)
# Those that `site` adds are spelled out, so that names do not depend on how Python started.
_BUILTINS = frozenset(name for name in dir(builtins) if name.islower() and name.isalpha()) | {
    "copyright",
    "credits",
    "exit",
    "help",
    "license",
    "quit",
}


def identifier(text: str, fallback: str = "value") -> str:
    name = re.sub(r"[^A-Za-z0-9_]+", "_", text[: 4 * MAX_LENGTH])[:MAX_LENGTH]
    name = name if name == text and not name.startswith("__") else name.strip("_")
    return f"v{name}" if name[:1].isdigit() else name or fallback


class Namespace:
    """Hands out names that differ from each other, and from those of its parent."""

    def __init__(self, parent: Namespace | None = None) -> None:
        self._parent = parent
        self._taken: set[str] = set()
        self._avoided: set[str] = set()
        self._counts: Counter[str] = Counter()

    def _has(self, name: str) -> bool:
        return name in self._taken or (self._parent is not None and self._parent._has(name))

    def avoid(self, names: Iterable[str]) -> None:
        """Leave these names to `exact` requests, here and in inner namespaces."""
        self._avoided.update(names)

    def new(self, wanted: str, *, exact: bool = False) -> str:
        """With `exact` it is a name that callers will spell, so it may shadow a builtin."""
        stem = name = identifier(wanted)
        if name in RESERVED or (not exact and name in _BUILTINS):
            name += "_"
        while self._has(name) or (not exact and name in self._avoided):
            self._counts[stem] += 1
            name = f"{stem}_{self._counts[stem]}"
        self._taken.add(name)
        return name


def short_op(op: str) -> str:
    return op.rsplit(".", 1)[-1]


def value_name(var: ir.Var, origin: ir.Origin, fallback: str) -> str:
    """Its `let` name; else its layer, from the span; else `fallback` and the file's number."""
    label = var.name or ("" if origin.partial else origin.label.removeprefix("%"))
    if label and not label.isdigit():
        return label
    if layer := _layer(origin.span):
        return f"{layer}_{fallback}" if origin.partial else layer
    return f"{fallback}_{label}" if label else fallback


def _layer(span: str) -> str:
    """`/encoder/layer.0/attention/Softmax` is `encoder_layer_0_attention`, cut to size."""
    if re.search(r"\.(rly|py|relay)$|^from_string$", span):
        return ""  # A file, and no layer.
    parts = [
        part for text in span.split("/") if (part := identifier(f"x{text}")[1:].strip("_").lower())
    ]
    parts = parts[:-1] or parts  # Exporters end a path with the kind of operator.
    parts = [part for part, after in zip(parts, [*parts[1:], ""]) if not after.startswith(part)]
    numbered = next((i for i, part in enumerate(parts) if any(map(str.isdigit, part))), 0)
    while len("_".join(parts)) > MAX_SPAN_LENGTH and len(parts) > 2:
        del parts[0 if numbered else 1]  # The layer's number and the last parts say the most.
        numbered = max(numbered - 1, 0)
    return "_".join(parts)
