"""Writing what inference found back into a module."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import TypeAlias

from relay2py import ir
from relay2py.check.unify import PartialType, resolved
from relay2py.ir import walk
from relay2py.ir.types import leaves
from relay2py.ops import OPS

Solution: TypeAlias = Mapping[ir.Atom | ir.Function, PartialType]

MAX_NOTED_TYPE_WARNINGS = 3  # One wrong type makes all that follow it wrong.


def annotate(module: ir.Module, types: Solution, replaced: Mapping[ir.Value, ir.Call]) -> ir.Module:
    writer = _Writer(module, types, replaced)
    functions = {name: writer.function(f) for name, f in module.functions.items()}
    return replace(module, functions=functions)


class _Writer:
    def __init__(
        self, module: ir.Module, types: Solution, replaced: Mapping[ir.Value, ir.Call]
    ) -> None:
        self.module, self.types, self.replaced = module, types, replaced
        self.vars: dict[ir.Var, ir.Var] = {}
        self.bindings: list[ir.Binding] = []
        self.warnings = 0

    def var(self, var: ir.Var) -> ir.Var:
        if var not in self.vars:
            self.vars[var] = ir.Var(var.name, resolved(self.types[var]), var.origin)
        return self.vars[var]

    def function(self, function: ir.Function) -> ir.Function:
        params = tuple([self.var(param) for param in function.params])
        result = resolved(self.types[function].result)
        return replace(function, params=params, body=self.block(function.body), result=result)

    def block(self, block: ir.Block) -> ir.Block:
        outer, self.bindings = self.bindings, []
        for binding in block.bindings:
            var, value = (
                self.var(binding.var),
                self.value(self.replaced.get(binding.value, binding.value)),
            )
            self.bindings.append(ir.Binding(var, value, binding.origin))
            self.compare_with_comment(var.type, binding.origin)
        result = walk.map_atom(block.result, self.atom)
        bindings, self.bindings = self.bindings, outer
        return ir.Block(tuple(bindings), result)

    def value(self, value: ir.Value) -> ir.Value:
        if isinstance(value, ir.Function):
            return self.function(value)
        value = walk.map_blocks(walk.map_operands(value, self.atom), self.block)
        match value:
            case ir.Call(op, args, attrs):
                return ir.Call(op, args, OPS[op].normalise(attrs))
            case ir.Apply(ir.ConstructorRef() as constructor, ()):
                return constructor
            case ir.Match(_, clauses):
                typed = [ir.Clause(walk.map_pattern(c.pattern, self.var), c.body) for c in clauses]
                return replace(value, clauses=tuple(typed))
        return value

    def atom(self, atom: ir.Atom) -> ir.Atom:
        match atom:
            case ir.Var():
                return self.var(atom)
            case ir.Global(name):
                return replace(atom, type=resolved(self.types[self.module.functions[name]]))
            case ir.ConstructorRef(name):
                definition, constructor = self.module.constructors[name]
                data = ir.DataType(definition.name, tuple(map(ir.TypeParam, definition.params)))
                maker = ir.FuncType(constructor.fields, data, definition.params)
                return replace(atom, type=maker if constructor.fields else data)
            case ir.OpRef():
                return self.closure_of(atom)
        return atom

    def closure_of(self, op: ir.OpRef) -> ir.Var:
        type_, origin = resolved(self.types[op]), replace(op.origin, op=op.name)
        params = tuple(ir.Var(p.name, t) for p, t in zip(OPS[op.name].inputs, type_.params))
        call = ir.Binding(ir.Var("", type_.result), ir.Call(op.name, params), origin)
        closure = ir.Function(params, ir.Block((call,), call.var), type_.result, origin=origin)
        self.bindings.append(ir.Binding(ir.Var("", type_), closure, origin))
        return self.bindings[-1].var

    def compare_with_comment(self, type_: ir.Type, origin: ir.Origin) -> None:
        noted = origin.noted_type
        if noted is None or noted == type_ or self.warnings >= MAX_NOTED_TYPE_WARNINGS:
            return
        for (_, ours), (_, theirs) in zip(leaves(type_), leaves(noted)):
            both = isinstance(ours, ir.TensorType) and isinstance(theirs, ir.TensorType)
            if both and not ours.matches(theirs):  # type: ignore[union-attr]
                self.warnings += 1
                ir.warn(f"this is {type_}, but its `ty=` comment says {noted}", origin)
                return
