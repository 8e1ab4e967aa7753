"""Types, dimensions, and the `ty=` and `span=` comments."""

from __future__ import annotations

import re
from collections.abc import Callable
from copy import copy
from typing import TypeVar

from relay2py import ir
from relay2py.ir import ANY, DTYPES, UNKNOWN, Dim, RelayError, Sym, Type, dims
from relay2py.readers import limits
from relay2py.readers.nodes import Metadata
from relay2py.readers.text.literals import Number, read_number
from relay2py.readers.text.references import Reference
from relay2py.readers.text.scanner import Lines, Scanner

T = TypeVar("T")

_PLAIN_TENSOR = re.compile(r"Tensor\[\([0-9, ?]*+\), \w++\]")
_DTYPE = re.compile(r"(?:u?int|b?float)[0-9]\w*|e[0-9]m[0-9]_float\w*|handle|boolx[0-9]+")
_DTYPE_ALIASES = {"int": "int32", "uint": "uint32", "float": "float32", "uint1": "bool"}
_PRELUDE_TYPE = re.compile(r"List|Option|Tree|(?:static_)?tensor_[\w?]+_t")
_NOTE = re.compile(r"[ \t]*+/\*[ \t]*+([^\n]*?)\*/")
_SPAN_POSITION = re.compile(r":-?[0-9]+:-?[0-9]+\Z")
_MAX_TERMS = 1000  # Of a polynomial. Products of sums grow exponentially with their text.


class TypeParser(Scanner):
    def __init__(self, lines: Lines, metadata: Metadata | None = None) -> None:
        super().__init__(lines)
        self.metadata = metadata
        self.declared_types: set[str] = set()
        self.type_params: list[str] = []  # Those in scope.
        self.symbols: dict[str, Sym] = {}
        self.free_type_params = False  # Whether an unknown name is taken for a type parameter.
        self._type_depth = 0
        self._tensor_types: dict[str, Type] = {}
        self._noted_types: dict[str, Type | None] = {}

    def bracketed(self, parse_item: Callable[[], T], closer: str) -> list[T]:
        """A list inside a type, pattern or attribute, from its opening bracket."""
        self._type_depth += 1
        if self._type_depth > limits.MAX_TYPE_NESTING:
            raise self.too_deep(limits.MAX_TYPE_NESTING)
        self.expect({")": "(", "]": "["}[closer])
        items = self.separated(parse_item, closer)
        self._type_depth -= 1
        return items

    def too_deep(self, limit: int) -> RelayError:
        return self.error(f"nesting is too deep: the limit is {limit} levels", code="limit")

    def parse_type(self) -> Type:
        if self.token == "Tensor":
            return self._parse_tensor_type()
        if self.token == "(":
            fields = self.bracketed(self.parse_type, ")")
            grouped = len(fields) == 1 and not self._closed_after_comma()
            return fields[0] if grouped else ir.TupleType(tuple(fields))
        if self.token == "fn":
            return self._parse_function_type()
        if self.token == "meta":
            return self._parse_meta_type()
        if self.accept("_") or self.accept("?"):
            return UNKNOWN
        return self._parse_named_type()

    def _closed_after_comma(self) -> bool:
        """Whether the bracket just read has a comma before it, as in `(int32,)`."""
        offset = self.previous_end - 2
        while self.text[offset].isspace():
            offset -= 1
        return self.text[offset] == ","

    def _parse_tensor_type(self) -> Type:
        start = self.start
        plain = _PLAIN_TENSOR.match(self.text, start, self.limit)
        if plain and plain[0] in self._tensor_types:
            self.seek(plain.end())
            return self._tensor_types[plain[0]]
        self.advance()
        self.expect("[", "after `Tensor`")
        if self.token in ("(", "["):
            shape = self.bracketed(self._parse_extent, ")" if self.token == "(" else "]")
        else:
            shape = [self._parse_extent()]
        self.expect(",", "and a data type after the shape")
        dtype = self._parse_dtype()
        self.expect("]")
        limits.check_tensor_size(shape, dtype, self.since(start))
        type_ = ir.TensorType(tuple(shape), dtype)
        if plain:
            self._tensor_types[plain[0]] = type_
        return type_

    def _parse_dtype(self) -> str:
        dtype = _DTYPE_ALIASES.get(self.token, self.token)
        if _DTYPE.fullmatch(dtype) and dtype not in DTYPES:
            hint = f"the supported types are {', '.join(DTYPES)}"
            raise self.error(f"the data type {dtype} is not supported", code="dtype", hint=hint)
        if dtype not in DTYPES:
            raise self.unexpected("a data type such as float32", ir.nearest(dtype, DTYPES))
        self.advance()
        return dtype

    def _parse_function_type(self) -> Type:
        # `fn () -> fn () -> ...` nests with no bracket open.
        self._type_depth += 1
        self.advance()
        outer = len(self.type_params)
        type_params, _ = self.parse_generics()
        params = self.bracketed(self.parse_type, ")")
        self.expect("->", "and the function's result type")
        result = self.parse_type()
        del self.type_params[outer:]
        self._type_depth -= 1
        return ir.FuncType(tuple(params), result, type_params)

    def _parse_meta_type(self) -> Type:
        reference = self.parse_reference()
        if not reference.type_key.endswith("IncompleteType"):
            raise RelayError(f"the type {reference} is not supported", reference.origin)
        return UNKNOWN

    def _parse_named_type(self) -> Type:
        name, start = self.token, self.start
        if name in self.type_params:
            return ir.TypeParam(self.advance())
        declared = name in self.declared_types
        if not declared and (name in DTYPES or name in _DTYPE_ALIASES or _DTYPE.fullmatch(name)):
            dtype = self._parse_dtype()
            if self.accept("["):
                self.expect("]")
            return ir.TensorType((), dtype)
        self.expect_name("a type")
        if self.token == "[" or (name == "ref" and self.token == "("):
            args = self.bracketed(self.parse_type, "]" if self.token == "[" else ")")
            if name in ("ref", "Ref") and len(args) == 1 and not declared:
                return ir.RefType(args[0])
            return ir.DataType(name, tuple(args))
        if declared or _PRELUDE_TYPE.fullmatch(name):
            return ir.DataType(name)
        if self.free_type_params:
            return ir.TypeParam(name)
        hint = ir.nearest(name, [*DTYPES, *self.declared_types, *self.type_params, "Tensor"])
        raise RelayError(f"unknown type {name}", self.since(start), code="unknown-type", hint=hint)

    def parse_generics(self) -> tuple[tuple[str, ...], tuple[Sym, ...]]:
        """An optional `[A, n: dim, k: int]`, whose names come into scope."""
        if self.token != "[":
            return (), ()
        declared = self.bracketed(self._parse_generic, "]")
        type_params = tuple([name for name in declared if isinstance(name, str)])
        self.type_params += type_params
        return type_params, tuple([symbol for symbol in declared if isinstance(symbol, Sym)])

    def _parse_generic(self) -> str | Sym:
        name = self.expect_name("a type parameter")
        kind = self.expect_name("`dim`, `int` or `Type`") if self.accept(":") else "Type"
        if kind not in ("dim", "int"):
            return name
        self.symbols = {**self.symbols, name: dims.symbol(name, signed=kind == "int")}
        return self.symbols[name]

    def parse_reference(self) -> Reference:
        start = self.start
        self.advance()
        self.expect("[", "after `meta`")
        type_key = self.expect_name("a node type such as relay.Constant")
        self.expect("]")
        self.expect("[", "and an index")
        index = self.expect_index()
        self.expect("]")
        return Reference(type_key, index, self.since(start))

    def parse_number(self) -> Number:
        try:
            number = read_number(self.token)
        except ValueError as error:
            raise self.error(str(error)) from None
        self.advance()
        return number

    def _parse_extent(self) -> Dim:
        start = self.start
        if self.accept("?") or (self.token not in self.symbols and self.accept("Any")):
            return ANY
        if self.token == "meta":
            extent = self.parse_reference().look_up(self.metadata)
            extent = extent if isinstance(extent, int) else ANY
        else:
            extent = self.parse_polynomial()
        if isinstance(extent, int) and extent < 0:
            message = f"a dimension cannot be negative, but this is {extent}"
            raise RelayError(message, self.since(start), hint="`?` is a dimension of any size")
        return extent

    def parse_polynomial(self, first: Dim | None = None) -> Dim:
        """A sum of products of integers and symbols. `first` is a factor already read."""
        total = self._parse_product(first)
        while self.token in ("+", "-"):
            sign = 1 if self.advance() == "+" else -1
            total = self._bounded(total + sign * self._parse_product(None))
        return total

    def _parse_product(self, first: Dim | None) -> Dim:
        product = self._parse_factor() if first is None else first
        while self.accept("*"):
            product = self._bounded(product * self._parse_factor())
        return product

    def _bounded(self, dim: Dim) -> Dim:
        terms = dim.terms if isinstance(dim, Sym) else (((), dim),)
        size = sum([len(monomial) + 1 for monomial, _ in terms])
        if size > _MAX_TERMS or any(abs(scale) >= 2**64 for _, scale in terms):
            raise self.error("this dimension is too large", code="limit")
        return dim

    def _parse_factor(self) -> Dim:
        sign = -1 if self.accept("-") else 1
        start = self.start
        if self.token in self.symbols:
            return sign * self.symbols[self.advance()]
        if self.token == "(":
            inner: list = self.bracketed(self.parse_polynomial, ")")
        elif self.kind == "number":
            inner = [self.parse_number().value]
        else:
            raise self.unexpected("a dimension: an integer or `?`")
        if len(inner) != 1 or isinstance(inner[0], float):
            raise RelayError("expected an integer", self.since(start), code="syntax")
        return sign * inner[0]

    def notes(self) -> tuple[Type | None, str]:
        """The type and the span in the comments just after the last token read."""
        noted_type, span, offset = None, "", self.previous_end
        while offset < self.start and (note := _NOTE.match(self.text, offset, self.start)):
            body, offset = note[1].rstrip(), note.end()
            if body.startswith(("ty=", "span=")):
                type_text, _, position = body.partition("span=")
                span = _SPAN_POSITION.sub("", position) or span
                if type_text and noted_type is None:
                    noted_type = self._noted_type(type_text, note.start(1))
            elif " " not in body:  # TVM 0.8 printed a span as a comment of its own.
                span = body
        return noted_type, span

    def _noted_type(self, text: str, offset: int) -> Type | None:
        if text not in self._noted_types:
            try:
                self._noted_types[text] = self.parse_type_at(offset + 3, offset + len(text))
            except RelayError:  # It is only a comment.
                self._noted_types[text] = None
        return self._noted_types[text]

    def parse_type_at(self, start: int, end: int) -> Type:
        """The type that is all of the text between two offsets. The scanner stays where it is."""
        parser = copy(self)
        parser.type_params, parser.free_type_params = [], True
        parser.open(start, end)
        type_ = parser.parse_type()
        if parser.kind != "end":
            raise parser.unexpected("the end of the type")
        return type_
