"""A run at -O0 with every operator's operands and result: the reference for all comparisons.

Tensors are held, so each is one object for good, and its identity links the step that made it to
the steps that read it, through calls, closures, data and references alike.
"""

from __future__ import annotations

from collections import Counter, defaultdict, deque
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from relay2py import ir
from relay2py.base.depth import deep_recursion
from relay2py.base.nested import flatten
from relay2py.harness.case import Case
from relay2py.harness.instrument import Instrument
from relay2py.harness.keep import (
    callee_key,
    calls_foreign,
    functions_of,
    keep,
    marking,
    plain_values,
)
from relay2py.ir import walk
from relay2py.passes.dead import drop_dead_bindings

MAX_SLICE = 200  # Steps.


@dataclass(frozen=True, eq=False, slots=True)
class Step:
    """One evaluation of an operator, or one call of a function that is written in Python."""

    index: int
    call: ir.Call | ir.Apply
    origin: ir.Origin
    time: int  # How often the same operator was evaluated before.
    operands: dict[ir.Atom, Any]  # The value of each var that it reads.
    result: Any

    @property
    def op(self) -> str:
        return self.call.op if isinstance(self.call, ir.Call) else ""

    @property
    def inputs(self) -> list[Any]:
        """The tensors that it reads, but for constants."""
        return flatten(tuple(self.operands.values()))

    def named_operands(self) -> list[tuple[ir.Atom, Any]]:
        """Each tensor that it reads, with its atom. Constants come as arrays."""
        atoms = walk.operands(ir.Tuple(self.call.args))
        values = [a.data if isinstance(a, ir.Constant) else self.operands[a] for a in atoms]
        return [(atom, leaf) for atom, value in zip(atoms, values) for leaf in flatten(value)]


class Trace(Instrument):
    def __init__(self, case: Case, *instruments: Instrument) -> None:
        self.case = case
        self.steps: list[Step] = []
        self.values: dict[str, list[Any]] = defaultdict(list)  # By key, for each time.
        self.constants: set[int] = set()  # The ids of tensors that follow from constants alone.
        self._makers: dict[int, Step] = {}
        with deep_recursion():
            module = drop_dead_bindings(case.module)
        self._bindings = {f"step {i}": b for i, b in enumerate(plain_values(module))}
        self._reads = {
            key: walk.used_vars(binding.value)
            for key, binding in self._bindings.items()
            if isinstance(binding.value, ir.Call) or calls_foreign(binding.value, module)
        }
        keeps = {
            b.var: [keep(ir.Tuple((b.var, *self._reads.get(key, ()))), key)]
            for key, b in self._bindings.items()
        }
        marked = marking(module, lambda var: (var, keeps.get(var, [])))
        self.result = case.with_module(marked).at_level(0).run(self, *instruments)
        for key in _copied_keys(module):
            self.values.pop(key, None)

    def kept(self, key: str, value: Any) -> None:
        if (binding := self._bindings.get(key)) is None:
            return
        result, *read = value
        times = self.values[binding.origin.label]
        if key in self._reads and isinstance(binding.value, ir.Call | ir.Apply):
            operands: Any = dict(zip(self._reads[key], read))
            step = Step(
                len(self.steps), binding.value, binding.origin, len(times), operands, result
            )
            self.steps.append(step)
            if step.op:  # Slices end at a Python function, which no repro could hold.
                self._link(step)
        elif isinstance(binding.value, ir.Constant):
            self.constants.add(id(result))
        times.append(result)

    def _link(self, step: Step) -> None:
        read = set(map(id, step.inputs))
        made = set(map(id, flatten(step.result))) - read
        self._makers.update({tensor: step for tensor in made if tensor not in self._makers})
        if read <= self.constants:
            self.constants |= made

    def maker(self, tensor: Any) -> Step | None:
        return self._makers.get(id(tensor))

    def slice(self, tensor: Any, given: Collection[int] = ()) -> list[Step]:
        """The steps that lead to a tensor from those whose ids are `given`, or the nearest ones."""
        found: set[Step] = set()
        pending = deque([tensor])
        while pending and len(found) < MAX_SLICE:
            step = self.maker(pending.popleft())
            if step is not None and step not in found:
                found.add(step)
                pending += [read for read in step.inputs if id(read) not in given]
        return sorted(found, key=lambda step: step.index)


def _copied_keys(module: ir.Module) -> list[str]:
    """The values of `Primitive` functions with several callers: each copy is optimised apart."""
    uses = Counter(map(callee_key, walk.all_atoms(*walk.bodies(module))))
    return [
        binding.origin.label
        for key, function in functions_of(module).items()
        if function.attrs.get("Primitive") and uses[key] > 1
        for binding in function.body.bindings
    ]
