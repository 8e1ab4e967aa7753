"""Writing reshapes and transposes with as little data movement as they allow."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import TypeAlias

from relay2py import ir
from relay2py.ir.patterns import is_op, wildcard
from relay2py.ops.channels import moves_data
from relay2py.ops.reshape import reshaped
from relay2py.passes.rewrite import Rewriter, Rule

Shape: TypeAlias = tuple[ir.Dim, ...]


def shape(atom: ir.Atom) -> Shape:
    type_ = atom.type
    assert isinstance(type_, ir.TensorType)
    return type_.shape


def viewed(rewriter: Rewriter, atom: ir.Atom, extents: Sequence[ir.Dim]) -> ir.Atom:
    """`atom` with these extents, by one reshape at most."""
    if shape(atom) != tuple(extents) and (earlier := rewriter.producer(atom, "reshape")):
        atom = earlier.args[0]
    return reshaped(rewriter, atom, extents)


def transposed(rewriter: Rewriter, data: ir.Atom, order: Sequence[int]) -> ir.Atom:
    """`transpose(data, order)`, or a view where only axes of extent 1 move."""
    if moves_data(shape(data), order):
        return rewriter.call("transpose", data, axes=tuple(order))
    return viewed(rewriter, data, [shape(data)[axis] for axis in order])


def composed_reshapes() -> Rule:
    """Two reshapes in a row become one, or none."""
    view = is_op("reshape")(wildcard())
    return Rule(
        is_op("reshape")(view),
        lambda rewriter, match: viewed(rewriter, match.path(match[view])[0], shape(match.root)),
    )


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
