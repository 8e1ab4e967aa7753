"""Patterns for arithmetic that importers spell in several ways. Rules are built from these."""

from __future__ import annotations

import math

import numpy as np

from relay2py import ir
from relay2py.ir.matching import Match
from relay2py.ir.patterns import Pattern, is_number, is_op
from relay2py.ops.reductions import reduced_axes

WIDE_FLOATS = ("float32", "float64")

_power = is_op("power")


def number(match: Match, constant: Pattern | ir.Atom) -> float:
    return float(match.constant(constant).data.item())


def difference(a: Pattern, b: Pattern) -> Pattern:
    return (a - b) | (a + -b)


def square(x: Pattern) -> Pattern:
    return x * x | _power(x, 2)


def reciprocal(x: Pattern) -> Pattern:
    return 1 / x | _power(x, -1)


def quotient(a: Pattern, b: Pattern) -> Pattern:
    return a / b | a * reciprocal(b)


def root(x: Pattern) -> Pattern:
    return is_op("sqrt")(x) | _power(x, 0.5)


def inverse_root(x: Pattern) -> Pattern:
    return is_op("rsqrt")(x) | _power(x, -0.5) | reciprocal(root(x))


def scaled(x: Pattern, factor: Pattern) -> Pattern:
    """`x` times `factor`, or over it."""
    return x * factor | x / factor


def broadcast(x: Pattern) -> Pattern:
    """An operand, whether or not the program broadcasts it in a step of its own."""
    return x.optional(is_op("broadcast_to"))


def axes_of(match: Match, reduction: Pattern | ir.Atom) -> list[int]:
    """The axes of its input that a reduction goes over."""
    attrs, data = match.attrs(reduction), match.call(reduction).args[0]
    return reduced_axes(len(match.shape(data)), attrs["axis"], attrs["exclude"])


def with_kept_axes(reduction: Pattern) -> Pattern:
    """A reduction whose axes stay, with extent 1: by `keepdims`, or by a reshape after it."""

    def has_them(match: Match, atom: ir.Atom) -> bool:
        axes, before = axes_of(match, reduction), match.shape(match.call(reduction).args[0])
        return match.shape(atom) == tuple(1 if a in axes else n for a, n in enumerate(before))

    return reduction.optional(is_op("reshape")).where(has_them)


def average(x: Pattern) -> Pattern:
    """A mean with its axes kept, or a sum that is divided by its number of terms."""
    total, factor = is_op("sum")(x), is_number()

    def is_count(match: Match, atom: ir.Atom) -> bool:
        count = math.prod(match.shape(x)[axis] for axis in axes_of(match, total))
        if not isinstance(count, int) or count == 0:
            return False
        wanted = count if match.call(atom).op == "divide" else 1 / count
        return number(match, factor) == np.asarray(wanted, match.type(atom).dtype).item()

    return with_kept_axes(is_op("mean")(x)) | scaled(with_kept_axes(total), factor).where(is_count)
