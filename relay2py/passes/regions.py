"""Make each `Compiler` or `Composite` region a global function, named as the source marks it.

A region that uses values from outside itself stays a closure.
"""

from __future__ import annotations

from dataclasses import replace

from relay2py import ir
from relay2py.ir import walk


def region_name(function: ir.Function) -> str:
    marks = function.attrs
    if not (marks.get("Compiler") or marks.get("Composite")):
        return ""
    return str(marks.get("global_symbol") or marks.get("Composite") or marks["Compiler"])


def lift_regions(module: ir.Module) -> ir.Module:
    functions = dict(module.functions)
    lifted: dict[ir.Atom, ir.Atom] = {}

    def visit(block: ir.Block) -> ir.Block:
        bindings = []
        for binding in block.bindings:
            value = walk.map_operands(binding.value, lambda atom: lifted.get(atom, atom))
            value = walk.map_blocks(value, visit)
            if isinstance(value, ir.Function) and region_name(value) and not walk.used_vars(value):
                name, count = region_name(value), 1
                while name in functions:
                    name, count = f"{region_name(value)}_{count}", count + 1
                functions[name] = value
                lifted[binding.var] = ir.Global(name, binding.var.type)
            else:
                bindings.append(binding.with_value(value))
        return ir.Block(tuple(bindings), walk.map_atom(block.result, lambda a: lifted.get(a, a)))

    values = [binding.value for binding in walk.all_bindings(*walk.bodies(module))]
    if not any(isinstance(value, ir.Function) and region_name(value) for value in values):
        return module
    functions.update(walk.map_bodies(module, visit).functions)
    return replace(module, functions=functions)
