"""The statements of a CUDA function, in which each value is computed once and has a name."""

from __future__ import annotations

import itertools
import math
from collections import ChainMap
from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TypeAlias

from relay2py.kernels.cuda.integers import INT64_MAX, ZERO, Integer, Variable, c_integer, fits_int


@dataclass(frozen=True)
class Scalar:
    """A C name or literal of any dtype but int64."""

    text: str
    dtype: str

    def __str__(self) -> str:
        return self.text


Value: TypeAlias = Scalar | Integer
TRUE, FALSE = Scalar("true", "bool"), Scalar("false", "bool")


class Code:
    def __init__(self) -> None:
        self.lines: list[str] = []
        self.known: ChainMap[Hashable, Value] = ChainMap()  # What the open scopes have computed.
        self._numbers = itertools.count()

    def line(self, text: str) -> None:
        self.lines.append("  " * len(self.known.maps) + text)

    def name(self, stem: str = "v") -> str:
        return f"{stem}{next(self._numbers)}"

    @contextmanager
    def scope(self, head: str, tail: str = "") -> Iterator[None]:
        self.line(f"{head} {{".lstrip())
        self.known = self.known.new_child()
        yield
        self.known = self.known.parents
        self.line("}" + tail)

    def define(self, c_type: str, text: str, *, pure: bool = True) -> str:
        """A name for the value of `text`. A pure text is evaluated once."""
        if pure and (c_type, text) in self.known:
            return str(self.known[c_type, text])
        name = self.name()
        self.line(f"const {c_type} {name} = {text};")
        self.known[c_type, text] = Scalar(name, c_type)
        return name

    def integer(self, text: str, low: int, high: int, *, pure: bool = True) -> Integer:
        low, high = max(low, -INT64_MAX - 1), min(high, INT64_MAX)
        if low == high:
            return Integer.of(low)
        return Integer.of(Variable(self.define(c_integer(low, high), text, pure=pure), low, high))

    def parameter(self, extent: Integer, stem: str) -> tuple[str, Integer]:
        """The declaration of an index below `extent`, and its value."""
        variable = Variable(self.name(stem), 0, max(extent.high - 1, 0))
        return f"{c_integer(0, variable.high)} {variable.name}", Integer.of(variable)

    @contextmanager
    def loop(
        self, extent: Integer, first: Integer = ZERO, step: Integer | int = 1, unroll: int = 0
    ) -> Iterator[Integer]:
        step, counter = Integer.of(step), self.name("i")
        kind = c_integer(0, max(extent.high, first.high) + step.high)
        if unroll:
            self.line(f"#pragma unroll {unroll}")
        head = f"for ({kind} {counter} = {first}; {counter} < {extent}; {counter} += {step})"
        with self.scope(head):
            yield self.integer(counter, first.low, max(extent.high - 1, first.low))

    # The arithmetic that a sum cannot hold.

    def multiply(self, a: Integer, b: Integer) -> Integer:
        if not a.terms or not b.terms:
            return a * b.offset if a.terms else b * a.offset
        scale = a.divisor * b.divisor
        a, b = sorted((a.shrunk(a.divisor), b.shrunk(b.divisor)), key=str)
        ends = [x * y for x in (a.low, a.high) for y in (b.low, b.high)]
        wide = "" if fits_int(min(ends), max(ends)) else "(long long)"
        return self.integer(f"{wide}{a} * {b}", min(ends), max(ends)) * scale

    def product(self, factors: Sequence[Integer]) -> Integer:
        total = Integer.of(1)
        for factor in factors:
            total = self.multiply(total, factor)
        return total

    def floor_divide(self, a: Integer, b: Integer) -> Integer:
        if b.constant == 0:  # An extent of an empty tensor, so nothing uses the result.
            return ZERO
        if b.low < 0:
            size = max(-a.low, a.high)
            return self.integer(f"floor_divide<long long>({a}, {b})", -size, size)
        if b.constant is None:
            return self._quotient(a, b)
        if a.low // b.offset == a.high // b.offset:
            return Integer.of(a.low // b.offset)
        whole, rest = a.split(b.offset)
        if rest.low < 0 <= a.low:
            whole, rest = ZERO, a
        return (whole + self._quotient(rest, b)).within(a.low // b.offset, a.high // b.offset)

    def _quotient(self, a: Integer, b: Integer) -> Integer:
        common = math.gcd(a.step, b.divisor)
        a, b = a.shrunk(common), b.shrunk(common)
        if b.constant == 1:
            return a
        ends = [x // max(y, 1) for x in (a.low, a.high) for y in (b.low, b.high)]
        kind = c_integer(a.low, max(a.high, b.high))
        unsigned = f"(unsigned {kind})"
        text = f"{unsigned}{a} / {unsigned}{b}" if a.low >= 0 else f"floor_divide<{kind}>({a}, {b})"
        return self.integer(text, min(ends), max(ends))

    def floor_modulo(self, a: Integer, b: Integer) -> Integer:
        if a.low < 0 or b.low < 0:
            low, high = min(b.low + 1, 0), max(b.high - 1, 0)
            return self.integer(f"floor_modulo<long long>({a}, {b})", low, high)
        rest = a - self.multiply(self.floor_divide(a, b), b)
        return rest.within(0, max(min(a.high, b.high - 1), 0))

    def ceil_divide(self, a: Integer, b: int) -> Integer:
        return self.floor_divide(a + (b - 1), Integer.of(b))

    def minimum(self, a: Integer, b: Integer) -> Integer:
        if a.high <= b.low or b.high <= a.low:
            return a if a.high <= b.low else b
        return self.integer(f"{a} < {b} ? {a} : {b}", min(a.low, b.low), min(a.high, b.high))

    def maximum(self, a: Integer, b: Integer) -> Integer:
        if a.high <= b.low or b.high <= a.low:
            return b if a.high <= b.low else a
        return self.integer(f"{a} > {b} ? {a} : {b}", max(a.low, b.low), max(a.high, b.high))

    def unravel(self, flat: Integer, shape: Sequence[Integer]) -> list[Integer]:
        """The index of element `flat`, which must be one of the shape's."""
        at = [ZERO] * len(shape)
        long = [axis for axis, extent in enumerate(shape) if extent.constant != 1]
        for axis in reversed(long[1:]):
            at[axis] = self.floor_modulo(flat, shape[axis])
            flat = self.floor_divide(flat, shape[axis])
        if long:
            at[long[0]] = flat.within(0, max(shape[long[0]].high - 1, 0))
        return at

    def ravel(self, at: Sequence[Integer], shape: Sequence[Integer]) -> Integer:
        flat = ZERO
        for i, extent in zip(at, shape, strict=True):
            flat = self.multiply(flat, extent) + i
        return flat
