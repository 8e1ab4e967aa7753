"""What a program's calls say of its code: which functions nest without bound, and which repeat."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from graphlib import CycleError, TopologicalSorter
from typing import TypeAlias

from relay2py import ir
from relay2py.emit import flow
from relay2py.ir import walk

Callee: TypeAlias = ir.Var | str  # A global's name, or a var that holds a function.

MAX_NESTING = 50  # Calls that are not recursive can nest this deep without being marked.


def _own_bindings(function: ir.Function) -> Iterator[ir.Binding]:
    """Those of its branches too, and not those of its closures."""
    pending = [function.body]
    while pending:
        for binding in pending.pop().bindings:
            yield binding
            if isinstance(binding.value, ir.If | ir.Match):
                pending += walk.blocks(binding.value)


def _functions(module: ir.Module) -> dict[Callee, ir.Function]:
    found: dict[Callee, ir.Function] = dict(module.functions.items())
    for binding in walk.all_bindings(*walk.bodies(module)):
        if isinstance(binding.value, ir.Function):
            found[binding.var] = binding.value
    return {name: f for name, f in found.items() if name not in module.foreign}


def _callees(function: ir.Function, itself: Callee) -> set[Callee]:
    """What it calls, but for itself where that is a loop."""
    looped = {call for call in flow.last_values(function.body) if flow.is_call_of(call, itself)}
    calls = [b.value for b in _own_bindings(function) if isinstance(b.value, ir.Apply)]
    callees = [call.callee for call in calls if call not in looped]
    return {
        callee.name if isinstance(callee, ir.Global) else callee
        for callee in callees
        if isinstance(callee, ir.Global | ir.Var)
    }


def recursive_functions(module: ir.Module) -> set[ir.Function]:
    """Those from which calls may nest without bound: through a cycle, or a function value."""
    functions = _functions(module)
    if not any(isinstance(b.value, ir.Apply) for b in walk.all_bindings(*walk.bodies(module))):
        return set()
    callees = {name: _callees(f, name) - module.foreign.keys() for name, f in functions.items()}
    sorter = TopologicalSorter(callees)
    with suppress(CycleError):  # It still gives all that leads to no cycle.
        sorter.prepare()
    depths: dict[Callee, int] = {}
    while ready := sorter.get_ready():
        for name in ready:
            below = [depths[callee] for callee in callees.get(name, ())]
            depths[name] = max(below, default=0) + (1 if name in functions else MAX_NESTING)
        sorter.done(*ready)
    # Nothing comes back to a function that the program never mentions, such as most `@main`s.
    used = {a.name if isinstance(a, ir.Global) else a for a in walk.all_atoms(*walk.bodies(module))}
    deep = [name for name in functions if depths.get(name, MAX_NESTING) >= MAX_NESTING]
    return {functions[name] for name in deep if name in used}


def repeated_kernels(module: ir.Module, recursive: set[ir.Function]) -> Iterator[ir.Function]:
    """Those that a loop or a recursive function calls."""
    for name, function in _functions(module).items():
        if function in recursive or flow.calls_itself_last(function.body, name):
            values = [binding.value for binding in _own_bindings(function)]
            yield from (value.kernel for value in values if isinstance(value, ir.KernelCall))
