"""Marking the values that a run is to hand over. No pass fuses or folds a marked value away."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import TypeAlias

from relay2py import ir
from relay2py.base.depth import deep_recursion
from relay2py.ir import walk
from relay2py.ir.foreign import declaration
from relay2py.passes.regions import region_name

Points: TypeAlias = Mapping[ir.Var, Sequence[str]]  # The keys under which each value is kept.
# Given a var, the var to bind in its place and the bindings that follow.
Marker: TypeAlias = Callable[[ir.Var], tuple[ir.Var, list[ir.Binding]]]


def keep(value: ir.Atom, key: str) -> ir.Binding:
    return ir.Binding(ir.Var("", ir.UNIT), ir.Keep(value, key))


def keeping(module: ir.Module, points: Points, *, replaceable: bool = False) -> ir.Module:
    """With `replaceable`, each value is handed over in a reference, and read back from it."""

    def mark(var: ir.Var) -> tuple[ir.Var, list[ir.Binding]]:
        if not (replaceable and var in points):
            return var, [keep(var, key) for key in points.get(var, ())]
        computed, cell = replace(var), ir.Var("", ir.RefType(var.type))
        return computed, [
            ir.Binding(cell, ir.RefNew(computed)),
            *[keep(cell, key) for key in points[var]],
            ir.Binding(var, ir.RefRead(cell)),
        ]

    return marking(module, mark)


def marking(module: ir.Module, mark: Marker) -> ir.Module:
    """Apply `mark` wherever a var is bound: by a binding, as a parameter or in a pattern."""

    def function(old: ir.Function) -> ir.Function:
        marks = [mark(param) for param in old.params]
        body = block(old.body, [binding for _, added in marks for binding in added])
        return replace(old, params=tuple(var for var, _ in marks), body=body)

    def clause(old: ir.Clause) -> ir.Clause:
        marks = {var: mark(var) for var in walk.pattern_vars(old.pattern)}
        body = block(old.body, [binding for _, added in marks.values() for binding in added])
        return ir.Clause(walk.map_pattern(old.pattern, lambda var: marks[var][0]), body)

    def block(old: ir.Block, first: Sequence[ir.Binding] = ()) -> ir.Block:
        bindings = list(first)
        for binding in old.bindings:
            value = binding.value
            if isinstance(value, ir.Function):
                bindings.append(replace(binding, value=function(value)))
                continue
            if isinstance(value, ir.Match):
                value = replace(value, clauses=tuple([clause(c) for c in value.clauses]))
            else:
                value = walk.map_blocks(value, block)
            var, added = mark(binding.var)
            bindings += [ir.Binding(var, value, binding.origin), *added]
        return ir.Block(tuple(bindings), old.result)

    with deep_recursion():
        return replace(module, functions={n: function(f) for n, f in module.functions.items()})


def functions_of(module: ir.Module) -> dict[str | ir.Var, ir.Function]:
    """Globals by their names, and closures by their vars."""
    bindings = walk.all_bindings(*walk.bodies(module))
    closures = {b.var: b.value for b in bindings if isinstance(b.value, ir.Function)}
    return dict([*module.functions.items(), *closures.items()])


def plain_values(module: ir.Module) -> Iterator[ir.Binding]:
    """The bindings that hold tensors. Keeping a last call's result would undo its loop."""
    functions = functions_of(module)
    bodies = [f.body for name, f in module.functions.items() if name not in module.foreign]
    for block in walk.all_blocks(*bodies):
        for binding in block.bindings:
            value = binding.value
            passes_on = isinstance(value, ir.Apply | ir.If | ir.Match)
            if isinstance(value, ir.Apply) and (callee := functions.get(callee_key(value.callee))):
                is_leaf = callee.attrs.get("Primitive") or calls_foreign(value, module)
                passes_on = not (is_leaf or region_name(callee))
            types = [leaf for _, leaf in ir.types.leaves(binding.var.type)]
            is_plain = types and all(isinstance(leaf, ir.TensorType) for leaf in types)
            if is_plain and not (passes_on and binding.var is block.result):
                yield binding


def calls_foreign(value: ir.Value, module: ir.Module) -> bool:
    return isinstance(value, ir.Apply) and callee_key(value.callee) in module.foreign


def callee_key(callee: ir.Atom) -> str | ir.Var:
    """As `functions_of` has it."""
    if isinstance(callee, ir.Global):
        return callee.name
    return callee if isinstance(callee, ir.Var) else ""


def with_region_ports(module: ir.Module) -> tuple[ir.Module, dict[str, ir.Var]]:
    """Give a var to each input and output of each `Compiler` region: `NAME.in0`, `NAME.out0`."""
    ports: dict[str, ir.Var] = {}
    taken: set[str] = set()

    def function(old: ir.Function, name: str) -> ir.Function:
        body = block(old.body)
        if not old.attrs.get("Compiler"):
            return replace(old, body=body)
        name = stem = str(old.attrs.get("global_symbol") or name or region_name(old))
        while name in taken:
            name = f"{stem}_{len(taken)}{'_' * (name != stem)}"
        taken.add(name)
        whole, origin = body.result, replace(old.origin, label=name, op="region", partial=True)
        several = isinstance(whole.type, ir.TupleType)
        types = ir.types.parts(whole.type) if several else (whole.type,)
        outputs = tuple(ir.Var("", type_, origin) for type_ in types)
        added = [
            ir.Binding(v, ir.Field(whole, i) if several else whole) for i, v in enumerate(outputs)
        ]
        ports.update({f"{name}.in{i}": param for i, param in enumerate(old.params)})
        ports.update({f"{name}.out{i}": output for i, output in enumerate(outputs)})
        result = ir.Tuple(outputs) if several else outputs[0]
        return replace(old, body=ir.Block((*body.bindings, *added), result))

    def block(old: ir.Block) -> ir.Block:
        bindings = [
            replace(b, value=function(b.value, ""))
            if isinstance(b.value, ir.Function)
            else replace(b, value=walk.map_blocks(b.value, block))
            for b in old.bindings
        ]
        return ir.Block(tuple(bindings), old.result)

    module = _with_relay_regions(module)
    with deep_recursion():
        functions = {name: function(f, name) for name, f in module.functions.items()}
    return replace(module, functions=functions), ports


def _with_relay_regions(module: ir.Module) -> ir.Module:
    """A region that Python implements has no body to mark, so it gets one that calls the code."""
    functions, foreign = dict(module.functions), dict(module.foreign)
    for name in module.foreign:
        region, inner = functions[name], f"{name} in Python"
        if region.attrs.get("Compiler"):
            params = tuple(replace(param) for param in region.params)
            functions[inner] = declaration(inner, replace(region, params=params, attrs={}))
            functions[name], foreign[inner] = declaration(inner, region), foreign.pop(name)
    return replace(module, functions=functions, foreign=foreign)
