"""Functions of a program that are not written in Relay: Python functions and TVM's prim_funcs.

Each is a global whose body only calls itself. That has any type and gives passes nothing to do.
`Module.foreign` says what it stands for, and the emitter writes a call of that in its place.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

from relay2py.ir.nodes import Apply, Attrs, Binding, Block, Function, Global, Var
from relay2py.ir.types import Type


@dataclass(frozen=True)
class Foreign:
    implementation: Any
    title: str  # What messages call it.
    home: tuple[str, str] | None = None  # Its Python module, and its dotted name there.
    attrs: Attrs = field(default_factory=dict)  # Passed to it as keywords.
    type_rule: Callable[..., Type] | None = None  # From the types of its arguments.
    opaque: bool = False  # A kernel from TVM's legalisation, and not the user's.


def declaration(name: str, function: Function) -> Function:
    """The global `name`, with the signature of `function` and none of its body."""
    itself = Global(name, function.type)
    call = Binding(Var("", function.result), Apply(itself, function.params), function.origin)
    return replace(function, body=Block((call,), call.var))
