"""The table of Relax operators that Relay's can stand for."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeAlias

from relay2py.readers.relax.values import Value, Writer

# From the writer, the call's arguments as values and its attributes as keywords, to a value.
# A rule that returns None leaves the call to TVM's legalisation.
Rule: TypeAlias = Callable[..., Value]

RULES: dict[str, Rule] = {}  # By name, without `relax.`.


def rule(*names: str) -> Callable[[Rule], Rule]:
    def register(function: Rule) -> Rule:
        RULES.update(dict.fromkeys(names, function))
        return function

    return register


def rename(theirs: str, ours: str = "", /, **attributes: str | None) -> None:
    """An operator with the same meaning. `attributes` has Relay's names; None drops one."""

    def renamed(writer: Writer, *args: Value, **attrs: object) -> Value:
        names = {name: attributes.get(name, name) for name in attrs}
        kept = {new: attrs[name] for name, new in names.items() if new}
        return writer.call(ours or theirs, *args, **kept)

    RULES[theirs] = renamed
