"""Relax's values as Relay's, and the writer that the rules for operators use.

Relay has tensors and tuples only. A Relax shape becomes a vector of int64, and a symbolic
dimension a read of the shape that first had it, which shape inference turns back into a symbol.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias

import numpy as np
import tvm
from tvm import relax, tirx

from relay2py import ir
from relay2py.base.dtypes import numpy_dtype

Scalar: TypeAlias = Any  # A Python number, or a TIR expression over symbolic dimensions.
Value: TypeAlias = Any  # A `Tensor`, `Shape`, `Scalar`, tuple of values, or a function's atom.

_SCALAR_OPS = {
    "Add": "add",
    "Sub": "subtract",
    "Mul": "multiply",
    "Div": "divide",
    "Mod": "mod",
    "FloorDiv": "floor_divide",
    "FloorMod": "floor_mod",
    "Min": "minimum",
    "Max": "maximum",
    "EQ": "equal",
    "NE": "not_equal",
    "LT": "less",
    "LE": "less_equal",
    "GT": "greater",
    "GE": "greater_equal",
    "And": "logical_and",
    "Or": "logical_or",
}
_SCALAR_CALLS = ("ceil", "floor", "log", "log2", "sqrt")


class Shape(tuple):
    """A Relax shape, as distinct from a tuple of integers."""


@dataclass(frozen=True, eq=False)
class Tensor:
    """Arithmetic on it writes Relay calls. What a rule computes on the way has no known shape."""

    writer: Writer = field(repr=False)
    atom: ir.Atom
    dtype: str
    extents: tuple[Scalar, ...] | None = None

    @property
    def shape(self) -> tuple[Scalar, ...]:
        if self.extents is None:
            raise self.writer.error("the rank of one of its inputs is not known")
        return self.extents

    @property
    def rank(self) -> int:
        return len(self.shape)

    def cast(self, dtype: str | None) -> Tensor:
        if dtype in (None, self.dtype):
            return self
        cast = self.writer.call("cast", self, dtype=dtype)
        return replace(cast, dtype=dtype, extents=self.extents)  # type: ignore[arg-type]

    def __add__(self, other: Value) -> Tensor:
        return self.writer.call("add", self, other)

    def __sub__(self, other: Value) -> Tensor:
        return self.writer.call("subtract", self, other)

    def __mul__(self, other: Value) -> Tensor:
        return self.writer.call("multiply", self, other)

    def __truediv__(self, other: Value) -> Tensor:
        return self.writer.call("divide", self, other)


def plain(value: Any) -> Any:
    """An attribute or a dimension in Python's own types, as far as it is constant."""
    if isinstance(value, tirx.IntImm | tirx.FloatImm | tvm.ir.StringImm):
        return value.value
    if isinstance(value, str):
        return str(value)
    if isinstance(value, Sequence):
        return tuple([plain(element) for element in value])
    return value


def is_static(*scalars: Scalar) -> bool:
    return all(isinstance(scalar, int | float) for scalar in scalars)


def same(a: Sequence[Scalar], b: Sequence[Scalar]) -> bool:
    """Whether two shapes are spelled alike."""
    return [str(extent) for extent in a] == [str(extent) for extent in b]


def declared_shape(type_: relax.Type) -> tuple[Scalar, ...] | None:
    """The dimensions that a Relax tensor or shape type spells out."""
    if isinstance(type_, relax.TensorType):
        type_ = type_.shape if isinstance(type_.shape, relax.ShapeExpr | None) else type_.shape.ty
    return plain(getattr(type_, "values", None))


def dtype_of(type_: relax.Type) -> str:
    return str(getattr(type_.dtype, "dtype", type_.dtype) or "")


def tensor_type(shape: Sequence[Scalar], dtype: str) -> ir.TensorType:
    return ir.TensorType(tuple(n if isinstance(n, int) else ir.ANY for n in shape), dtype)


def _key(symbol: Scalar) -> int:
    return symbol.__chandle__()  # TVM's `==` builds an expression.


class Writer:
    """Collects the bindings of one function."""

    def __init__(self) -> None:
        self.origin = ir.NOWHERE
        self.result_dtype = ""  # Of the call that is being read.
        self.bindings: list[ir.Binding] = []
        # By address: the symbol (held, so that the address is not reused), its vector, its index.
        self._symbols: dict[int, tuple[tvm.ir.Var, ir.Atom, int | None]] = {}
        self.transposed: dict[ir.Atom, Tensor] = {}  # Matrices, and what they are the transpose of.

    def error(self, message: str, hint: str = "") -> ir.RelayError:
        message = f"{self.origin.op}: {message}".removeprefix(": ")
        return ir.RelayError(message, self.origin, code="relax", hint=hint)

    @contextmanager
    def nested(self) -> Iterator[list[ir.Binding]]:
        """The bindings of a branch or a closure, whose symbols end with it."""
        outer = self.bindings, self._symbols, self.origin
        self.bindings, self._symbols = [], dict(self._symbols)
        yield self.bindings
        self.bindings, self._symbols, self.origin = outer

    def bind(self, value: ir.Value, type_: ir.Type = ir.UNKNOWN) -> ir.Var:
        self.bindings.append(ir.Binding(ir.Var("", type_), value, self.origin.step()))
        return self.bindings[-1].var

    def call(self, op: str, /, *args: Value, **attrs: Any) -> Tensor:
        """Numbers among `args`, and the result, are taken to have the dtype of the data."""
        data = args[1:] if op == "where" else args
        dtype = next((arg.dtype for arg in data if isinstance(arg, Tensor)), "int64")
        atoms = tuple([self.atom(arg, dtype) for arg in args])
        given = {name: value for name, value in attrs.items() if value is not None}
        return Tensor(self, self.bind(ir.Call(op, atoms, given)), dtype)

    def field(self, whole: Tensor, index: int) -> Tensor:
        return Tensor(self, self.bind(ir.Field(whole.atom, index)), whole.dtype)

    def constant(self, values: Any, dtype: str, name: str = "") -> Tensor:
        data = np.asarray(values).astype(numpy_dtype(dtype), copy=False)
        return Tensor(self, ir.Constant(data, name), dtype, data.shape)

    def shaped(self, tensor: Tensor, shape: Sequence[Scalar]) -> Tensor:
        """State the shape of the last call: Relay types a `dyn` operator's result as all `?`."""
        last = self.bindings.pop()
        assert last.var is tensor.atom
        var = self.bind(last.value, tensor_type(shape, tensor.dtype))
        return Tensor(self, var, tensor.dtype, tuple(shape))

    def reshape(self, tensor: Tensor, shape: Sequence[Scalar]) -> Tensor:
        if tensor.extents is not None and same(tensor.extents, shape):
            return tensor
        if is_static(*shape):
            result = self.call("reshape", tensor, newshape=tuple(shape), allowzero=0 in shape)
        else:
            result = self.call("dyn.reshape", tensor, Shape(shape), allowzero=True)
        return self.shaped(result, shape)

    def flatten(self, tensor: Tensor, *ends: int) -> Tensor:
        """Merge the axes before, between and after the positions `ends`."""
        cuts = zip((0, *ends), (*ends, tensor.rank))
        return self.reshape(tensor, [math.prod(tensor.shape[a:b]) for a, b in cuts])

    def broadcast(self, tensor: Tensor, shape: Sequence[Scalar]) -> Tensor:
        if tensor.extents is not None and same(tensor.extents, shape):
            return tensor
        if is_static(*shape):
            return self.shaped(self.call("broadcast_to", tensor, shape=tuple(shape)), shape)
        return self.shaped(self.call("dyn.broadcast_to", tensor, Shape(shape)), shape)

    def transpose(self, tensor: Tensor, axes: Sequence[int]) -> Tensor:
        result = self.call("transpose", tensor, axes=tuple(axes))
        return replace(result, extents=tuple(tensor.shape[axis] for axis in axes))

    def atom(self, value: Value, dtype: str | None = None) -> ir.Atom:
        """`dtype` is for a bare number."""
        if isinstance(value, Tensor):
            return value.atom
        if isinstance(value, Shape):
            return self.vector(value).atom
        if isinstance(value, tuple):
            return ir.Tuple(tuple([self.atom(part, dtype) for part in value]))
        if isinstance(value, ir.Var | ir.Global):
            return value
        return self.scalar(value, dtype).atom

    def vector(self, scalars: Sequence[Scalar]) -> Tensor:
        if is_static(*scalars):
            return self.constant(np.array(scalars, "int64"), "int64")
        parts = [self.call("expand_dims", self.scalar(n, "int64"), axis=0) for n in scalars]
        return self.shaped(self.call("concatenate", tuple(parts), axis=0), [len(parts)])

    def scalar(self, value: Value, dtype: str | None = None) -> Tensor:
        value = plain(value)
        if isinstance(value, Tensor):
            return value.cast(dtype)
        if is_static(value):
            return self.constant(value, dtype or np.array(value).dtype.name)
        return replace(self._computed(value), dtype=dtype_of(value.ty), extents=()).cast(dtype)

    def _computed(self, expr: Scalar) -> Tensor:
        def part(inner: Scalar) -> Tensor:
            return self.scalar(inner, dtype_of(inner.ty))

        kind = type(expr).__name__
        called = getattr(getattr(expr, "op", None), "name", "").rpartition(".")[2]
        if kind in _SCALAR_OPS:
            return self.call(_SCALAR_OPS[kind], part(expr.a), part(expr.b))
        if kind == "Cast":
            return self.scalar(expr.value, dtype_of(expr.ty))
        if kind == "Not":
            return self.call("logical_not", part(expr.a))
        if kind == "Select":
            return self.call(
                "where", *map(part, (expr.condition, expr.true_value, expr.false_value))
            )
        if called == "if_then_else" or called in _SCALAR_CALLS:
            return self.call(called if called in _SCALAR_CALLS else "where", *map(part, expr.args))
        if not self.knows(expr):
            raise self.error(f"cannot compute the dimension {expr}")
        _, holder, position = self._symbols[_key(expr)]
        held = Tensor(self, holder, "int64")
        if position is None:
            return held
        return self.call("take", held, position, axis=0).cast(dtype_of(expr.ty))

    def knows(self, symbol: Scalar) -> bool:
        return _key(symbol) in self._symbols

    def relay_type(self, type_: relax.Type) -> ir.Type:
        """Unknown where Relax does not know the rank or the dtype."""
        if isinstance(type_, relax.TupleType):
            return ir.TupleType(tuple([self.relay_type(part) for part in type_.fields]))
        if isinstance(type_, relax.FuncType) and type_.params is not None:
            params = tuple([self.relay_type(param) for param in type_.params])
            return ir.FuncType(params, self.relay_type(type_.ret))
        if isinstance(type_, relax.ShapeType) and type_.ndim >= 0:
            return ir.TensorType((type_.ndim,), "int64")
        if not isinstance(type_, relax.TensorType | tvm.ir.PrimType) or not dtype_of(type_):
            return ir.UNKNOWN
        if dtype_of(type_) not in ir.DTYPES:
            raise self.error(f"the dtype {dtype_of(type_)} is not supported")
        rank = getattr(type_, "ndim", 0)
        shape = declared_shape(type_) or [None] * rank
        return tensor_type(shape, dtype_of(type_)) if rank >= 0 else ir.UNKNOWN

    def typed(self, atom: ir.Atom, type_: relax.Type, *, check: bool = False) -> Value:
        """`atom` as a value of a Relax type. Symbols that are new in the type are read from it,
        and with `check`, a tensor is held to those that are not."""
        if isinstance(type_, relax.TupleType):
            parts = [
                atom.fields[i] if isinstance(atom, ir.Tuple) else self.bind(ir.Field(atom, i))
                for i in range(len(type_.fields))
            ]
            return tuple([self.typed(a, t, check=check) for a, t in zip(parts, type_.fields)])
        if isinstance(type_, tvm.ir.PrimType):
            symbol = tirx.Var("scalar", dtype_of(type_))
            self.define(symbol, atom)
            return symbol
        if not isinstance(type_, relax.TensorType | relax.ShapeType):
            return atom
        if type_.ndim < 0:
            return Tensor(self, atom, dtype_of(type_) if hasattr(type_, "dtype") else "int64")
        shape = declared_shape(type_) or tuple(tirx.Var("n", "int64") for _ in range(type_.ndim))
        new = [i for i, n in enumerate(shape) if isinstance(n, tvm.ir.Var) and not self.knows(n)]
        if isinstance(type_, relax.ShapeType):
            for axis in new:
                self.define(shape[axis], atom, axis)
            return Shape(shape)
        tensor = Tensor(self, atom, dtype_of(type_), shape)
        open_axes = [axis for axis, extent in enumerate(shape) if not is_static(extent)]
        if not (new or (check and open_axes)):
            return tensor
        actual = self.call("shape_of", tensor, dtype="int64").atom
        for axis in open_axes:
            if axis in new and not self.knows(shape[axis]):
                self.define(shape[axis], actual, axis)
        return self._held_to(tensor, actual, open_axes) if check else tensor

    def define(self, symbol: Scalar, holder: ir.Atom, position: int | None = None) -> None:
        self._symbols[_key(symbol)] = symbol, holder, position

    def _held_to(self, tensor: Tensor, actual: ir.Atom, axes: list[int]) -> Tensor:
        """In Relay every `?` is its own. A reshape checks that two are equal, and makes them one.

        It goes an axis at a time, as a reshape checks only the product of the extents.
        """
        wanted, shape = tensor.shape, list(tensor.shape)
        for axis in axes:
            if self._symbols.get(_key(shape[axis]), ())[1:] != (actual, axis):
                shape[axis] = tirx.Var("n", "int64")
                self.define(shape[axis], actual, axis)
        for axis in axes:
            if shape[axis] is not wanted[axis] and self._can_compute(wanted[axis]):
                shape[axis] = wanted[axis]
                tensor = self.reshape(replace(tensor, extents=None), shape)
        return replace(tensor, extents=wanted)

    def _can_compute(self, extent: Scalar) -> bool:
        return all(map(self.knows, tirx.analysis.undefined_vars(extent)))
