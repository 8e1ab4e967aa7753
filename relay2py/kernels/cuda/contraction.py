"""Seeing a reduction as a batch of matrix products.

Dense layers, convolutions of any layout, einsum and the rest are all sums of `left * right`. An
axis that only `left` depends on is a row, one that only `right` does a column, and the others are
the batch. The factors stay expressions, so a convolution's matrix never exists in memory.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import tvm
import tvm_ffi
from tvm import tirx

from relay2py.kernels.cuda.code import Value
from relay2py.kernels.cuda.elements import Index
from relay2py.kernels.cuda.formulas import is_empty, size_of, static, typical
from relay2py.kernels.cuda.function import Function, Load
from relay2py.kernels.cuda.graph import Graph, any_index
from relay2py.kernels.cuda.integers import ZERO, Integer
from relay2py.kernels.inline import Stage
from relay2py.ops import arith, kit
from relay2py.ops.kit import Expr, Extent


class Part(NamedTuple):
    """An axis of the reduction, or a piece of one, which goes `step` along it at a time."""

    axis: int  # Among the result's axes, and then the reduced ones.
    extent: Extent
    step: int = 1


Side = tuple[Part, ...]  # Axes that count as one, the last running fastest.


def extents_of(side: Side) -> list[Extent]:
    return [part.extent for part in side]


def length_of(side: Side) -> Extent:
    return size_of(extents_of(side))


@dataclass(frozen=True)
class Contraction:
    stage: Stage
    factors: tuple[Expr, Expr]
    batch: Side
    sides: tuple[Side, Side]  # The rows, and the columns. The result's last axis is a column.
    depth: Side

    @property
    def axes(self) -> list[tirx.IterVar]:
        return [*self.stage.op.axis, *self.stage.op.reduce_axis]

    def place(self, function: Function, *flats: tuple[Side, Integer]) -> list[Integer]:
        """The value of every axis, given a flat index into some of the sides."""
        at = [ZERO] * len(self.axes)
        for side, flat in flats:
            extents = function.extents(extents_of(side))
            for part, i in zip(side, function.code.unravel(flat, extents)):
                at[part.axis] += i * part.step
        return at

    def element(self, function: Function, which: int, at: Index) -> Value:
        """Factor `which` at a batch, a row or column, and a depth."""
        sides = self.batch, self.sides[which], self.depth
        names = function.bind(self.axes, self.place(function, *zip(sides, at)))
        return function.value(self.factors[which], names)


def _factors(reduce: Expr) -> tuple[Expr, Expr] | None:
    combiner = reduce.combiner
    if len(reduce.source) > 1 or kit.dtype_of(reduce.source[0]) in ("bool", *arith.NARROW_FLOATS):
        return None
    if not tvm_ffi.structural_equal(combiner.result[0], arith.add(*combiner.lhs, *combiner.rhs)):
        return None
    term = reduce.source[0]
    if isinstance(term, tirx.Cast) and "int" in kit.dtype_of(term):
        term = term.value  # Integers multiply at twice their width, which then wraps.
        if "int" not in kit.dtype_of(term):
            return None
    return (term.a, term.b) if isinstance(term, tirx.Mul) else None


def _granule(factor: Expr, variable: Expr) -> int | None:
    """None if `factor` ignores a variable; `n` if it uses `variable // n` alone; else 1."""
    found = set()

    def quotient(node: Expr) -> Expr:
        if node.a.same_as(variable) and isinstance(node.b, tirx.IntImm):
            found.add(int(node.b))
            return node.b
        return node

    def use(node: Expr) -> Expr:
        if node.same_as(variable):
            found.add(1)
        return node

    rest = tvm_ffi.structural_map(factor, ((tirx.FloorDiv, tirx.Div), quotient))
    tvm_ffi.structural_map(rest, (tvm.ir.Var, use))
    return None if not found else found.pop() if len(found) == 1 else 1


def find_contraction(graph: Graph, stage: Stage) -> Contraction | None:
    op, shape = stage.op, stage.type.shape
    extents = [static(axis.dom.extent) for axis in op.reduce_axis]
    if (factors := _factors(op.body[0])) is None or is_empty([*shape, *extents]):
        return None
    batch: list[Part] = []
    sides: list[list[Part]] = [[], []]
    for axis, extent in enumerate(shape):
        if kit.same(extent, 1):
            continue
        left, right = (_granule(factor, op.axis[axis].var) for factor in factors)
        if left is None or right is None:
            sides[left is None].append(Part(axis, extent))
        elif min(left, right) == 1 and isinstance(extent, int) and extent % (left * right) == 0:
            # The channels of a grouped convolution: one factor sees only the group.
            group = left * right
            batch.append(Part(axis, extent // group, group))
            sides[right == 1] += [Part(axis, group)] * (group > 1)
        else:
            batch.append(Part(axis, extent))
    if not all(sides):
        return None
    if sides[0][-1].axis > sides[1][-1].axis:
        factors, sides = factors[::-1], sides[::-1]
    depth = [Part(len(shape) + i, e) for i, e in enumerate(extents) if not kit.same(e, 1)]
    found = Contraction(stage, factors, tuple(batch), (tuple(sides[0]), tuple(sides[1])), ())
    return Contraction(stage, factors, found.batch, found.sides, _by_stride(graph, found, depth))


def probe_loads(graph: Graph, product: Contraction, which: int) -> tuple[list[Load], Index]:
    """What a factor loads, and the variable of each axis in the addresses."""
    probe = graph.function()
    at = any_index(probe, [static(axis.dom.extent) for axis in product.axes])
    probe.value(product.factors[which], probe.bind(product.axes, at))
    return probe.loads, at


def _by_stride(graph: Graph, product: Contraction, depth: Sequence[Part]) -> Side:
    """The reduced axes, ending in the longest that runs along a factor's memory."""
    probes = [probe_loads(graph, product, which) for which in (0, 1)]

    def run(part: Part) -> int:
        strides = [load.flat.stride(at[part.axis]) for loads, at in probes for load in loads]
        return typical([part.extent]) if 1 in strides else 0

    last = max(reversed(depth), key=run, default=None)
    return tuple(sorted(depth, key=lambda part: part is last))
