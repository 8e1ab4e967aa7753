"""A global that stands for a Python function or a prim_func: an import, and a checked call."""

from __future__ import annotations

import ast
import math
from typing import Any

from relay2py import ir
from relay2py.emit import syntax as py
from relay2py.emit.comments import comment
from relay2py.emit.scope import ModuleScope, import_key


def imports(scope: ModuleScope) -> list[ast.stmt]:
    load = py.attribute(scope.program, "import_function")
    statements: list[ast.stmt] = [
        py.assign(handle, py.call(load, *key)) for key, handle in scope.imported.items()
    ]
    for first in statements[:1]:
        py.marked(first, before=1)
    return statements


def call(scope: ModuleScope, name: str, params: list[str]) -> ast.stmt:
    function, foreign = scope.module.functions[name], scope.module.foreign[name]
    details: dict[str, Any] = {"returns": scope.annotation(function.result)}
    if function.origin.line:
        details["line"] = function.origin.line
    if foreign.attrs:
        details["attrs"] = {key: _attribute(scope, value) for key, value in foreign.attrs.items()}
    made = py.call(scope.imported[import_key(scope.module, name)], *map(py.name, params), **details)
    return py.marked(ast.Return(made), comment=comment([function.origin]))


def _attribute(scope: ModuleScope, value: Any) -> Any:
    if isinstance(value, tuple):
        return tuple([_attribute(scope, element) for element in value])
    if isinstance(value, float) and not math.isfinite(value):
        return scope.non_finite(value)
    return None if isinstance(value, ir.Sym) else value


def given_functions(module: ir.Module) -> dict[tuple[str, str], Any]:
    """What a live module gets in place of importing it."""
    return {import_key(module, name): f.implementation for name, f in module.foreign.items()}


def require_storable(module: ir.Module) -> None:
    """Refuse to write a module that another process could not run."""
    homeless = {name: f for name, f in module.foreign.items() if f.home is None}
    opaque = {name: f for name, f in homeless.items() if f.opaque}
    if not homeless:
        return
    listed = ", ".join(dict.fromkeys(f.title for f in (opaque or homeless).values()))
    origin = module.functions[next(iter(opaque or homeless))].origin
    if opaque:
        message = (
            f"cannot store {listed}: only TVM's legalisation implements it, and no stored form of "
            "such an opaque kernel outlasts a TVM release"
        )
        hint = "relay2py.compile and `relay2py run` accept this program"
        raise ir.RelayError(message, origin, code="opaque", hint=hint)
    message = f"cannot store a call of {listed}, which no Python file defines by name"
    hint = "define the function, or its @I.ir_module class, at the top level of a file"
    raise ir.RelayError(message, origin, code="pyfunc", hint=hint)
