"""Indices as sums of C variables, with bounds.

The bounds let most indices be 32 bits wide and most divisions unsigned. The sums show which loads
are neighbours in memory, and cancel `(i // n) * n + i % n`.
"""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

INT32_MAX, INT64_MAX = 2**31 - 1, 2**63 - 1


class Variable(NamedTuple):
    """A C variable, which is an `int` if its bounds allow and else a `long long`."""

    name: str
    low: int
    high: int


def fits_int(low: int, high: int) -> bool:
    return low >= -INT32_MAX and high <= INT32_MAX


def c_integer(low: int, high: int) -> str:
    return "int" if fits_int(low, high) else "long long"


@dataclass(frozen=True)
class Integer:
    """An int64 that does not overflow, as TVM takes indices to be."""

    terms: tuple[tuple[Variable, int], ...]
    offset: int
    low: int
    high: int

    @staticmethod
    def of(value: Integer | Variable | int) -> Integer:
        if isinstance(value, Integer):
            return value
        return _sum([(value, 1)], 0) if isinstance(value, Variable) else _sum([], value)

    def within(self, low: int, high: int) -> Integer:
        """The same value, known to lie between these bounds as well."""
        return Integer(self.terms, self.offset, max(self.low, low), min(self.high, high))

    def __add__(self, other: Integer | int) -> Integer:
        other = Integer.of(other)
        total = _sum([*self.terms, *other.terms], self.offset + other.offset)
        return total.within(self.low + other.low, self.high + other.high)

    def __sub__(self, other: Integer | int) -> Integer:
        return self + Integer.of(other) * -1

    def __mul__(self, factor: int) -> Integer:
        product = _sum([(v, scale * factor) for v, scale in self.terms], self.offset * factor)
        return product.within(*sorted((self.low * factor, self.high * factor)))

    @property
    def constant(self) -> int | None:
        return None if self.terms else self.offset

    @property
    def step(self) -> int:
        """The value is `offset` plus a multiple of this."""
        return math.gcd(*[scale for _, scale in self.terms])

    @property
    def divisor(self) -> int:
        """The largest number that is known to divide the value; 0 for zero itself."""
        return math.gcd(self.step, self.offset)

    def equals(self, other: Integer) -> bool:
        return (self.terms, self.offset) == (other.terms, other.offset)

    def stride(self, along: Integer) -> int:
        """The factor of `along`, which is one variable, in the sum."""
        return dict(self.terms).get(along.terms[0][0], 0) if along.terms else 0

    def shrunk(self, divisor: int) -> Integer:
        """`self // divisor`, for a positive divisor of `step`."""
        terms = [(variable, scale // divisor) for variable, scale in self.terms]
        quotient = _sum(terms, self.offset // divisor)
        return quotient.within(self.low // divisor, self.high // divisor)

    def split(self, divisor: int) -> tuple[Integer, Integer]:
        """A `whole` and a `rest` with `self == whole * divisor + rest`."""
        terms = [(v, scale // divisor) for v, scale in self.terms if scale % divisor == 0]
        whole = _sum(terms, self.offset // divisor)
        return whole, self - whole * divisor

    @property
    def is_narrow(self) -> bool:
        """Whether the sum can be worked out in 32 bits, in any order."""
        sizes = [abs(scale) * max(-v.low, v.high, 1) for v, scale in self.terms]
        return sum(sizes) + abs(self.offset) <= INT32_MAX

    def __str__(self) -> str:
        suffix = "" if self.is_narrow else "LL"
        parts = [
            v.name if scale == 1 and not suffix else f"{v.name} * {literal(scale, suffix)}"
            for v, scale in self.terms
        ]
        if self.offset or not parts:
            parts.append(literal(self.offset, suffix))
        return parts[0] if len(parts) == 1 and " " not in parts[0] else f"({' + '.join(parts)})"


def literal(value: int, suffix: str) -> str:
    value = (value + 2**63) % 2**64 - 2**63
    if value == -INT64_MAX - 1:  # C reads the digits first, and they do not fit.
        return f"(-{INT64_MAX}LL - 1)"
    return f"({value}{suffix})" if value < 0 else f"{value}{suffix}"


def _sum(terms: Iterable[tuple[Variable, int]], offset: int) -> Integer:
    scales: dict[Variable, int] = {}
    for variable, scale in terms:
        scales[variable] = scales.get(variable, 0) + scale
    kept = tuple(sorted(term for term in scales.items() if term[1]))
    low = offset + sum(min(v.low * scale, v.high * scale) for v, scale in kept)
    high = offset + sum(max(v.low * scale, v.high * scale) for v, scale in kept)
    return Integer(kept, offset, max(low, -INT64_MAX - 1), min(high, INT64_MAX))


ZERO = Integer.of(0)
