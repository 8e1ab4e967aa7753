"""Finding what a module's names refer to: operators in the table, the rest in the prelude."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from importlib import resources

from relay2py import ir
from relay2py.ir import walk
from relay2py.ir.types import parts
from relay2py.ops import OPS
from relay2py.readers.text import parse_text


@cache
def prelude() -> ir.Module:
    text = resources.files(__package__).joinpath("prelude.relay").read_text("utf-8")
    return parse_text(text, "prelude.relay")


def require_known_operators(module: ir.Module) -> None:
    """List every unknown operator at once, so that a user need not meet them one at a time."""
    uses: dict[str, ir.Origin] = {}
    for binding in walk.all_bindings(*walk.bodies(module)):
        if isinstance(binding.value, ir.Call):
            uses.setdefault(binding.value.op, binding.origin)
    for atom in walk.all_atoms(*walk.bodies(module)):
        if isinstance(atom, ir.OpRef):
            uses.setdefault(atom.name, atom.origin)
    unknown = sorted((name for name in uses if name not in OPS), key=lambda n: uses[n].line or 0)
    if unknown:
        listed = [name + f" (line {uses[name].line})" * bool(uses[name].line) for name in unknown]
        public = [name for name, op in OPS.items() if not op.internal]
        raise ir.RelayError(
            f"unknown operator{'s' * (len(unknown) > 1)} {', '.join(listed)}",
            uses[unknown[0]],
            code="unknown-op",
            hint=ir.nearest(unknown[0], [*public, *module.constructors])
            or "implement a vendor's operator in Python with relay2py.pyfunc and --pyfuncs",
        )
    for name, origin in uses.items():
        if OPS[name].refusal:
            message = f"{name} is not supported: {OPS[name].refusal}"
            raise ir.RelayError(message, origin, code="refused-op")


def with_prelude(module: ir.Module) -> ir.Module:
    """Add the prelude's functions and types that the module uses and does not define."""
    functions, types = dict(module.functions), dict(module.types)
    pending = [
        name for t in types.values() for c in t.constructors for name in _type_names(*c.fields)
    ]
    pending += [name for function in functions.values() for name in _mentions(function)]
    while pending:
        kind, name = pending.pop()
        if kind == "constructor" and name not in module.constructors:
            if name in prelude().constructors:
                pending.append(("type", prelude().constructors[name][0].name))
        elif kind == "type" and name not in types and name in prelude().types:
            types[name] = prelude().types[name]
            pending += [n for c in types[name].constructors for n in _type_names(*c.fields)]
        elif kind == "global" and name not in functions and name in prelude().functions:
            functions[name] = prelude().functions[name]
            pending += _mentions(functions[name])
    return replace(module, functions=functions, types=types)


def _mentions(function: ir.Function) -> Iterator[tuple[str, str]]:
    yield from _type_names(function.type)
    for atom in walk.all_atoms(function.body):
        if isinstance(atom, ir.Global | ir.ConstructorRef):
            yield "global" if isinstance(atom, ir.Global) else "constructor", atom.name
    for binding in walk.all_bindings(function.body):
        value = binding.value
        yield from _type_names(value.type if isinstance(value, ir.Function) else binding.var.type)
        patterns = [c.pattern for c in value.clauses] if isinstance(value, ir.Match) else []
        while patterns:
            pattern = patterns.pop()
            patterns += getattr(pattern, "fields", ())
            if isinstance(pattern, ir.ConstructorPattern):
                yield "constructor", pattern.name


def _type_names(*types: ir.Type) -> Iterator[tuple[str, str]]:
    pending = list(types)
    while pending:
        type_ = pending.pop()
        pending += parts(type_)
        if isinstance(type_, ir.DataType):
            yield "type", type_.name
