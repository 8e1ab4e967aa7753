"""The frame of a pass that replaces operator calls, one at a time, from first to last.

    def drop_double_negation(rewriter, call, type_):
        if call.op == "negative" and (inner := rewriter.producer(call.args[0], "negative")):
            rewriter.absorb(call.args[0])
            return inner.args[0]

    module = rewrite(module, drop_double_negation)

A rule sees a call whose inputs have been rewritten already. It returns the atom that replaces the
result, made with `rewriter.call(...)`, or None. What it makes is not rewritten again.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from typing import Any, TypeAlias

from relay2py import ir
from relay2py.check.builder import Builder
from relay2py.ir import walk
from relay2py.ops import attrs_of
from relay2py.passes.dead import drop_dead_bindings

Rule: TypeAlias = Callable[["Rewriter", ir.Call, Any], ir.Atom | None]


def rewrite(module: ir.Module, rule: Rule) -> ir.Module:
    return drop_dead_bindings(
        walk.map_bodies(module, lambda body: Rewriter(rule, body).block(body))
    )


class Rewriter(Builder):
    def __init__(self, rule: Rule, body: ir.Block) -> None:
        super().__init__()
        self._rule = rule
        self.var = ir.Var("")  # The result of the call that the rule is looking at.
        self._replaced: dict[ir.Atom, ir.Atom] = {}
        self._absorbed: list[ir.Origin] = []
        self._uses: Counter[ir.Atom] = Counter()
        for block in walk.all_blocks(body):
            for value in [*[binding.value for binding in block.bindings], block.result]:
                self._uses.update(set(walk.operands(value)))

    def producer(self, atom: ir.Atom, *ops: str) -> ir.Call | None:
        """The call in this block that made `atom`, if it is of one of `ops` (by default, any)."""
        if atom not in self._places or self._places[atom][0] is not self.bindings:  # type: ignore[index]
            return None
        value = self.bindings[self._places[atom][1]].value  # type: ignore[index]
        return value if isinstance(value, ir.Call) and (not ops or value.op in ops) else None

    def uses(self, atom: ir.Atom) -> int:
        """How many bindings read `atom`, counting those that a rule has left dead."""
        return max(self._uses[atom], 1)

    def absorb(self, *atoms: ir.Atom) -> None:
        """The replacement also does the work of these values: its comment will name them."""
        self._absorbed += [b.origin for atom in atoms if (b := self.binding_of(atom))]

    def check(self, condition: ir.Sym, message: str) -> None:
        """A rewrite keeps the meaning, so the checks of the calls that it replaces cover it."""

    def block(self, block: ir.Block) -> ir.Block:
        self.open()
        for binding in block.bindings:
            value = walk.map_operands(binding.value, self._current)
            result = None
            if isinstance(value, ir.Call):
                result = self._apply_rule(value, binding)
            elif isinstance(value, ir.Field) and isinstance(value.value, ir.Tuple):
                result = value.value.fields[value.index]
            if result is None:
                self.append(
                    ir.Binding(binding.var, walk.map_blocks(value, self.block), binding.origin)
                )
                continue
            self._replaced[binding.var] = result
            if isinstance(result, ir.Constant):
                self._forget_spent_constants(binding.value)
                continue
            # An older value had this binding among its readers, and takes over this one's readers.
            self._uses[result] += self._uses[binding.var] - (result in walk.operands(value))
        return self.close(walk.map_atom(block.result, self._current))

    def _forget_spent_constants(self, folded: ir.Value) -> None:
        """Or a weight would stay in memory once for each operator that it is folded through."""
        for atom in set(walk.operands(folded)):
            if isinstance(self._replaced.get(atom), ir.Constant):
                self._uses[atom] -= 1
                if self._uses[atom] == 0:
                    del self._replaced[atom]

    def _current(self, atom: ir.Atom) -> ir.Atom:
        return self._replaced.get(atom, atom)

    def _apply_rule(self, call: ir.Call, binding: ir.Binding) -> ir.Atom | None:
        self.origin, self._absorbed, start = binding.origin, [], len(self.bindings)
        self.var = binding.var
        result = self._rule(self, call, binding.var.type)
        made = self.bindings[start:]
        self.origin = origin = (
            binding.origin.absorbing(*self._absorbed) if self._absorbed else binding.origin
        )
        for new in made:
            self.set_origin(new.var, origin.step())
        # The value is in the last real computation, whatever transposes and reshapes follow it.
        holder, fresh = result, {new.var for new in made}
        axes = origin.axes
        while holder in fresh:
            assert isinstance(holder, ir.Var)
            self.set_origin(holder, replace(origin, axes=axes))
            move = self.producer(holder, "transpose", "reshape")
            if move is None or (move.op == "reshape" and axes is not None):
                break
            if move.op == "transpose":
                rank = holder.type.rank  # type: ignore[union-attr]
                order = [a % rank for a in attrs_of(move)["axes"] or reversed(range(rank))]
                axes = tuple(order[a] for a in axes or range(rank))
            holder = move.args[0]
        return result
