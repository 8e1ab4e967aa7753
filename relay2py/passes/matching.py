"""What the passes that look for patterns of calls have in common."""

from __future__ import annotations

import itertools
import math
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from relay2py import ir
from relay2py.ir import walk
from relay2py.ops import attrs_of
from relay2py.ops.reshape import reshaped
from relay2py.ops.transpose import permutation
from relay2py.passes.rewrite import Rewriter, Rule, rewrite

Shape = tuple[ir.Dim, ...]


def rewrite_if_used(module: ir.Module, rule: Rule, *ops: str) -> ir.Module:
    """Rewrite a module that calls one of `ops`. Looking costs much less than rewriting."""
    blocks = [block for body in walk.bodies(module) for block in walk.all_blocks(body)]
    values = (binding.value for block in blocks for binding in block.bindings)
    used = any(isinstance(value, ir.Call) and value.op in ops for value in values)
    return rewrite(module, rule) if used else module


def shape(atom: Any) -> Shape:
    return atom.type.shape


def number(atom: ir.Atom) -> float | None:
    """The value of a constant that has one element."""
    if isinstance(atom, ir.Constant) and atom.data.size == 1:
        return float(atom.data.item())
    return None


def either_order(call: ir.Call) -> Iterator[tuple[Any, Any]]:
    yield call.args[0], call.args[1]
    yield call.args[1], call.args[0]


def sole_producer(rewriter: Rewriter, atom: ir.Atom, *ops: str) -> ir.Call | None:
    """The call that made `atom`, if nothing else reads it."""
    return rewriter.producer(atom, *ops) if rewriter.uses(atom) == 1 else None


def absorb_if_private(rewriter: Rewriter, root: ir.Call, inner: Sequence[ir.Atom]) -> bool:
    """Absorb the `inner` values of a pattern that ends in `root`, unless others read them too."""
    distinct = list(dict.fromkeys(inner))
    calls = [root, *[rewriter.producer(atom) for atom in distinct]]
    reads = Counter(atom for call in calls if call for atom in set(call.args))
    private = all(rewriter.uses(atom) == reads[atom] for atom in distinct)
    if private:
        rewriter.absorb(*distinct)
    return private


def order_of(transpose: ir.Call) -> tuple[int, ...]:
    return permutation(attrs_of(transpose)["axes"], len(shape(transpose.args[0])))


def viewed(rewriter: Rewriter, atom: ir.Atom, extents: Sequence[ir.Dim]) -> Any:
    """`atom` with these extents, by one reshape at most."""
    if shape(atom) != tuple(extents) and (earlier := rewriter.producer(atom, "reshape")):
        atom = earlier.args[0]
    return reshaped(rewriter, atom, extents)


def regrouped(operand: Shape, old: Shape, new: Shape) -> Shape | None:
    """The shape in which `operand` broadcasts against `new` as it does against `old`, if any.

    `new` is a reshape of `old`. With `old` (2, 3, 8) and `new` (6, 8), (2, 3, 1) gives (6, 1).
    """
    if old == new or all(extent == 1 for extent in operand):
        return operand if len(operand) <= len(new) else ()
    pairs = [(own, full) for own, full in zip(_padded(operand, len(old)), old) if full != 1]
    if any(own not in (1, full) for own, full in pairs):
        return None
    result: list[ir.Dim] = []
    remaining = list(new)
    for repeated, run in itertools.groupby(pairs, lambda pair: pair[0] == 1):
        size = math.prod(full for _, full in run)
        ends = [n for n in range(len(remaining) + 1) if math.prod(remaining[:n]) == size]
        if not ends:
            return None
        result += [1] * ends[0] if repeated else remaining[: ends[0]]
        del remaining[: ends[0]]
    if any(extent != 1 for extent in remaining):
        return None
    return tuple(itertools.dropwhile(lambda extent: extent == 1, result + remaining))


def _padded(extents: Shape, rank: int) -> Shape:
    return (*[1] * (rank - len(extents)), *extents)
