"""Extents as formulas of a kernel's symbols, which the host works out before a launch."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

import tvm
from tvm import tirx

from relay2py.ops.kit import Expr, Extent, scalar
from relay2py.runtime.cuda.plans import Formula

TYPICAL_EXTENT = 128  # For weighing a symbolic extent.

_SIGNS = {
    **{tirx.Add: "+", tirx.Sub: "-", tirx.Mul: "*", tirx.FloorDiv: "//", tirx.FloorMod: "%"},
    **{tirx.Min: "min", tirx.Max: "max", tirx.And: "min", tirx.Or: "max"},
    **{tirx.EQ: "==", tirx.NE: "!=", tirx.LT: "<", tirx.LE: "<=", tirx.GT: ">", tirx.GE: ">="},
}


class Unsupported(Exception):
    """A kernel has no form for a GPU. The message says what stands in the way."""


def formula(extent: Extent, known: Mapping[Expr, Formula]) -> Formula:
    """`known` has the formulas of the variables that the host knows."""
    extent = scalar(extent)
    if isinstance(extent, int | tirx.IntImm):
        return int(extent)
    if isinstance(extent, tvm.ir.Var) and extent in known:
        return known[extent]
    if isinstance(extent, tirx.Cast):
        return formula(extent.value, known)
    if isinstance(extent, tirx.Not):
        return ("==", formula(extent.a, known), 0)
    if isinstance(extent, tirx.Select):
        parts = extent.condition, extent.true_value, extent.false_value
        return ("select", *[formula(part, known) for part in parts])
    if type(extent) in _SIGNS:
        return (_SIGNS[type(extent)], formula(extent.a, known), formula(extent.b, known))
    raise Unsupported("it needs memory whose size depends on its data")


def static(extent: Extent) -> Extent:
    """A Python integer, if the extent is a constant."""
    return int(extent) if isinstance(extent, tirx.IntImm) else extent


def size_of(shape: Sequence[Extent]) -> Extent:
    return static(math.prod(map(static, shape)))


def typical(shape: Sequence[Extent]) -> int:
    """The number of elements, with a guess for what is symbolic."""
    return math.prod(e if isinstance(e, int) else TYPICAL_EXTENT for e in map(static, shape))


def is_empty(shape: Sequence[Extent]) -> bool:
    return typical(shape) == 0
