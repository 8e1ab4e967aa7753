"""Dimensions: integers, `?`, and polynomials over the symbols that are in scope."""

from __future__ import annotations

from relay2py.ir import ANY, Dim, RelayError, Sym, dims
from relay2py.readers.nodes import Metadata
from relay2py.readers.text.references import parse_reference
from relay2py.readers.text.scanner import Scanner

_MAX_TERMS = 1000  # Of a polynomial. Products of sums grow exponentially with their text.


class DimParser:
    def __init__(self, scanner: Scanner, metadata: Metadata | None) -> None:
        self.scanner, self.metadata = scanner, metadata
        self.symbols: dict[str, Sym] = {}  # Replaced and never changed, so a scope can restore it.

    def declare(self, name: str, *, signed: bool) -> Sym:
        self.symbols = {**self.symbols, name: dims.symbol(name, signed=signed)}
        return self.symbols[name]

    def parse_extent(self) -> Dim:
        scanner = self.scanner
        start = scanner.start
        if scanner.accept("?") or (scanner.token not in self.symbols and scanner.accept("Any")):
            return ANY
        if scanner.token == "meta":
            extent = parse_reference(scanner).look_up(self.metadata)
            extent = extent if isinstance(extent, int) else ANY
        else:
            extent = self.parse_polynomial()
        if isinstance(extent, int) and extent < 0:
            message = f"a dimension cannot be negative, but this is {extent}"
            raise RelayError(message, scanner.since(start), hint="`?` is a dimension of any size")
        return extent

    def parse_polynomial(self, first: Dim | None = None) -> Dim:
        """A sum of products of integers and symbols. `first` is a factor already read."""
        total = self._parse_product(first)
        while self.scanner.token in ("+", "-"):
            sign = 1 if self.scanner.advance() == "+" else -1
            total = self._bounded(total + sign * self._parse_product(None))
        return total

    def _parse_product(self, first: Dim | None) -> Dim:
        product = self._parse_factor() if first is None else first
        while self.scanner.accept("*"):
            product = self._bounded(product * self._parse_factor())
        return product

    def _bounded(self, dim: Dim) -> Dim:
        terms = dim.terms if isinstance(dim, Sym) else (((), dim),)
        size = sum([len(monomial) + 1 for monomial, _ in terms])
        if size > _MAX_TERMS or any(abs(scale) >= 2**64 for _, scale in terms):
            raise self.scanner.error("this dimension is too large", code="limit")
        return dim

    def _parse_factor(self) -> Dim:
        scanner = self.scanner
        sign = -1 if scanner.accept("-") else 1
        start = scanner.start
        if scanner.token in self.symbols:
            return sign * self.symbols[scanner.advance()]
        if scanner.token == "(":
            inner: list[Dim | float] = scanner.bracketed(self.parse_polynomial, ")")
        elif scanner.kind == "number":
            inner = [scanner.parse_number().value]
        else:
            raise scanner.unexpected("a dimension: an integer or `?`")
        if len(inner) != 1 or isinstance(inner[0], float):
            raise RelayError("expected an integer", scanner.since(start), code="syntax")
        return sign * inner[0]
