"""The writer that converters use: it collects Relay calls, and knows the shape of each result.

What it writes is plain Relay, in which an open extent is `?`. Beside that it types each call as
shape inference will, on a shadow of each tensor whose extents are symbols. So a converter computes
with extents as with integers, and `scalar` spells the outcome as arithmetic on `shape_of`.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias

import numpy as np

from relay2py import ir
from relay2py.base.dtypes import numpy_dtype
from relay2py.ir import Dim, Sym, walk
from relay2py.ir.dims import Factor
from relay2py.ir.types import map_dims, tensors
from relay2py.ops import OPS
from relay2py.typed.builder import Builder
from relay2py.typed.fold import fold_call

Operand: TypeAlias = "Tensor | Dim | float"
Shape: TypeAlias = tuple[Dim, ...]

MAX_FOLDED = 256  # Elements of a result that is worked out while reading. Weights wait for -O2.
_OF_TWO_DIMS = {"floordiv": "floor_divide", "min": "minimum", "max": "maximum"}


class Refusal(Exception):
    """Why a node cannot be converted. The reader adds which node it is."""

    def __init__(self, message: str, hint: str = "") -> None:
        super().__init__(message)
        self.hint = hint


def need(condition: object, message: str) -> None:
    if not condition:
        raise Refusal(message)


def is_static(*values: object) -> bool:
    return not any(isinstance(value, Sym) for value in values)


def as_relay(type_: ir.Type) -> ir.Type:
    return map_dims(type_, lambda _: ir.ANY)


@dataclass(frozen=True, eq=False)
class Tensor:
    """Arithmetic on it writes Relay calls, in which a number takes the tensor's dtype."""

    writer: Writer = field(repr=False)
    atom: ir.Atom
    shadow: ir.Atom
    transpose_of: Tensor | None = field(default=None, kw_only=True)  # For a matrix.

    @functools.cached_property
    def type(self) -> ir.TensorType:
        assert isinstance(self.shadow.type, ir.TensorType)
        return self.shadow.type

    @property
    def shape(self) -> Shape:
        return self.type.shape

    @property
    def rank(self) -> int:
        return self.type.rank

    @property
    def size(self) -> Dim:
        return self.type.size

    @property
    def dtype(self) -> str:
        return self.type.dtype

    @property
    def data(self) -> np.ndarray | None:
        """Its elements, if they are constant."""
        return self.atom.data if isinstance(self.atom, ir.Constant) else None

    def axis(self, axis: int, *, extra: int = 0) -> int:
        """`axis` counted from the front, among its own axes and `extra` more."""
        rank = self.rank + extra
        need(-rank <= axis < rank, f"axis {axis} is out of range for {as_relay(self.type)}")
        return axis % rank

    def cast(self, dtype: str) -> Tensor:
        return self if dtype == self.dtype else self.call("cast", dtype=dtype)

    def widened(self) -> Tensor:
        """In float32, if it is a narrower float."""
        return self.cast("float32") if self.dtype in ("float16", "bfloat16") else self

    def call(self, op: str, /, *args: Operand, **attrs: Any) -> Tensor:
        return self.writer.call(op, self, *args, **attrs)

    def where(self, then: Operand, otherwise: Operand) -> Tensor:
        return self.call("where", then, otherwise)

    def equals(self, other: Operand) -> Tensor:
        return self.call("equal", other)

    def clamp(self, low: Operand, high: Operand) -> Tensor:
        return self.call("maximum", low).call("minimum", high)

    def reshape(self, *shape: Dim) -> Tensor:
        if shape == self.shape:
            return self
        if is_static(*shape):
            return self.call("reshape", newshape=shape, allowzero=0 in shape)
        spelled = tuple(-1 if isinstance(extent, Sym) else extent for extent in shape)
        same_size = ir.TensorType(shape, self.dtype).size == self.size
        if same_size and spelled.count(-1) == 1 and 0 not in spelled:
            return self.writer.shaped(shape, "reshape", self, newshape=spelled)
        vector = self.writer.vector(shape)
        return self.writer.shaped(shape, "dyn.reshape", self, vector, allowzero=True)

    def transpose(self, *axes: int) -> Tensor:
        if axes == tuple(range(self.rank)):
            return self
        if axes != (1, 0):
            return self.call("transpose", axes=axes)
        return self.transpose_of or replace(self.call("transpose", axes=axes), transpose_of=self)

    def __add__(self, other: Operand) -> Tensor:
        return self.call("add", other)

    def __sub__(self, other: Operand) -> Tensor:
        return self.call("subtract", other)

    def __rsub__(self, other: Operand) -> Tensor:
        return self.writer.call("subtract", other, self)

    def __mul__(self, other: Operand) -> Tensor:
        return self.call("multiply", other)

    def __truediv__(self, other: Operand) -> Tensor:
        return self.call("divide", other)

    def __rtruediv__(self, other: Operand) -> Tensor:
        return self.writer.call("divide", other, self)

    def __neg__(self) -> Tensor:
        return self.call("negative")

    def __lt__(self, other: Operand) -> Tensor:
        return self.call("less", other)

    def __le__(self, other: Operand) -> Tensor:
        return self.call("less_equal", other)

    def __gt__(self, other: Operand) -> Tensor:
        return self.call("greater", other)

    def __ge__(self, other: Operand) -> Tensor:
        return self.call("greater_equal", other)

    def __and__(self, other: Operand) -> Tensor:
        return self.call("logical_and", other)

    def __or__(self, other: Operand) -> Tensor:
        return self.call("logical_or", other)


Argument: TypeAlias = "Operand | tuple[Tensor, ...]"


class Writer:
    def __init__(self) -> None:
        self.origin = ir.NOWHERE
        self.bindings: list[ir.Binding] = []
        self.iterations: list[Tensor] = []  # The counters of the loops that are being written.
        self._shadows = Builder()
        # Where each dimension can be read: a tensor, a position, and whether that is in its shape.
        self._places: dict[Dim, tuple[Tensor, int, bool]] = {}
        self._scalars: dict[Dim, Tensor] = {}

    @contextmanager
    def nested(self) -> Iterator[list[ir.Binding]]:
        """The bindings of a branch or of a loop's body, whose symbols end with it."""
        outer = self.bindings, self._places, self._scalars, self.origin
        self.bindings, self._places, self._scalars = [], dict(self._places), dict(self._scalars)
        try:
            yield self.bindings
        finally:
            self.bindings, self._places, self._scalars, self.origin = outer

    def bind(self, value: ir.Value, type_: ir.Type) -> ir.Var:
        self.bindings.append(ir.Binding(ir.Var("", as_relay(type_)), value, self.origin))
        return self.bindings[-1].var

    def symbol(self) -> Sym:
        return self._shadows.symbol()

    def tensor(self, atom: ir.Atom, type_: ir.Type) -> Tensor:
        """A value that no operator made. Symbols that are new in `type_` will be read from it."""
        return self._noted(Tensor(self, atom, ir.Var("", type_)))

    def _noted(self, tensor: Tensor) -> Tensor:
        for axis, extent in enumerate(tensor.shape):
            if isinstance(extent, Sym):
                self._places.setdefault(extent, (tensor, axis, True))
        return tensor

    def constant(self, values: Any, dtype: str = "", name: str = "") -> Tensor:
        data = np.asarray(values)
        with np.errstate(over="ignore"):
            atom = ir.Constant(data.astype(numpy_dtype(dtype), copy=False) if dtype else data, name)
        return Tensor(self, atom, atom)

    def call(self, op: str, /, *args: Argument, **attrs: Any) -> Tensor:
        return self.call_many(op, *args, **attrs)[0]

    def call_many(self, op: str, /, *args: Argument, **attrs: Any) -> list[Tensor]:
        """A call's result, or the fields of that."""
        call, shadows = self._prepared(op, args, attrs)
        self._shadows.open()
        result = self._shadows.call(op, *shadows, **call.attrs)
        steps = self._shadows.close(result).bindings
        if (known := self._folded(call, result)) is not None:
            return [known]
        whole = self.bind(call, result.type)
        types = tensors(result.type)
        if isinstance(result.type, ir.TupleType):
            atoms = [self.bind(ir.Field(whole, i), type_) for i, type_ in enumerate(types)]
        elif any(isinstance(step.value, ir.ReadDims) for step in steps):
            atoms = [whole]
        else:
            return [self._noted(Tensor(self, whole, result))]
        return [self.tensor(atom, self.in_scope(type_)) for atom, type_ in zip(atoms, types)]

    def shaped(self, shape: Shape, op: str, /, *args: Argument, **attrs: Any) -> Tensor:
        """A call that keeps the dtype of its first input, and has a shape that the caller knows."""
        call, shadows = self._prepared(op, args, attrs)
        type_ = ir.TensorType(shape, tensors(shadows[0].type)[0].dtype)
        return self.tensor(self.bind(call, type_), type_)

    def _prepared(
        self, op: str, args: Sequence[Argument], attrs: ir.Attrs
    ) -> tuple[ir.Call, list[ir.Atom]]:
        data = args[1:] if op == "where" else args
        dtype = next((arg.dtype for arg in data if isinstance(arg, Tensor)), "int64")
        atoms: list[ir.Atom] = []
        shadows: list[ir.Atom] = []
        for arg in args:
            if isinstance(arg, tuple):
                atoms.append(ir.Tuple(tuple(part.atom for part in arg)))
                shadows.append(ir.Tuple(tuple(part.shadow for part in arg)))
            else:
                tensor = arg if isinstance(arg, Tensor) else self.scalar(arg, dtype)
                atoms.append(tensor.atom)
                shadows.append(tensor.shadow)
        return ir.Call(op, tuple(atoms), OPS[op].normalise(attrs)), shadows

    def _folded(self, call: ir.Call, result: ir.Atom) -> Tensor | None:
        type_, operands = result.type, walk.operands(call)
        if not (isinstance(type_, ir.TensorType) and type_.is_static):
            return None
        known = {atom: atom.data for atom in operands if isinstance(atom, ir.Constant)}
        values = self._shadows.values(result)
        # A reshape shares its memory, so it costs nothing at any size.
        is_cheap = int(type_.size) <= MAX_FOLDED or call.op == "reshape"
        if values is None and is_cheap and all(atom in known for atom in operands):
            values = fold_call(call, type_, lambda atom: known[atom])  # type: ignore[index]
        if values is None or values.dtype == object:
            return None
        named = max(known, key=lambda atom: atom.data.size if atom.name else -1, default=None)
        return self.constant(values, name=named.name if named and type_.shape else "")

    # Dimensions as tensors, and tensors as dimensions.

    def can_compute(self, dim: Dim) -> bool:
        return dim in self._places or all(
            factor.as_dim() in self._places
            or (factor.kind != "symbol" and all(map(self.can_compute, factor.args)))
            for factor in ir.dims.factors(dim)
        )

    def in_scope(self, type_: ir.Type) -> ir.Type:
        """`type_`, with a new symbol for each extent that cannot be computed here."""
        return map_dims(type_, lambda dim: dim if self.can_compute(dim) else self.symbol())

    def dims(self, tensor: Tensor, *, signed: bool = True) -> Shape:
        """The elements of a short tensor of integers: numbers where known, or else symbols."""
        need(tensor.dtype not in ir.FLOATS, f"it needs integers where it has {tensor.dtype}")
        if tensor.data is not None:
            return tuple(map(int, tensor.data.flat))
        need(is_static(tensor.size), "the length of one of its lists is known only at run time")
        values = self._shadows.dims(tensor.shadow, signed=signed)
        for position, value in enumerate(values):
            if not self.can_compute(value):
                self._places[value] = tensor, position, False
        return values

    def extent(self, tensor: Tensor) -> Dim:
        """The one element of a tensor, which is not negative."""
        need(tensor.size == 1, f"it needs one number where it has {as_relay(tensor.type)}")
        return self.dims(tensor.cast("int64"), signed=False)[0]

    def ints(self, given: Tensor | Sequence[int], name: str) -> tuple[int, ...]:
        """A list that decides a rank or a layout, from an attribute or an input."""
        values = self.dims(given) if isinstance(given, Tensor) else given
        if not is_static(*values):
            hint = "make it an initialiser of the model"
            raise Refusal(f"its input {name} must be known before the model runs", hint)
        return tuple(map(int, values))

    def vector(self, values: Sequence[Dim]) -> Tensor:
        if is_static(*values):
            return self.constant(values, "int64")
        parts = tuple(self.scalar(value).reshape(1) for value in values)
        atom = (self.call("concatenate", parts) if len(parts) > 1 else parts[0]).atom
        return self._holding(atom, values, (len(values),))

    def _holding(self, atom: ir.Atom, values: Sequence[Dim], shape: Shape) -> Tensor:
        return Tensor(self, atom, self._shadows.pack(values, ir.TensorType(shape, "int64")))

    def scalar(self, value: Dim | float, dtype: str = "int64") -> Tensor:
        if not isinstance(value, Sym):
            return self.constant(value, dtype)
        if value not in self._scalars:
            self._scalars[value] = self._holding(self._computed(value).atom, [value], ())
        return self._scalars[value].cast(dtype)

    def _computed(self, value: Sym) -> Tensor:
        if value in self._places:
            holder, position, of_shape = self._places[value]
            if of_shape:
                holder = holder.call("shape_of", dtype="int64")
            return holder.reshape(holder.size).cast("int64").call("take", position, axis=0)
        if value.factor:
            return self._function(value.factor)
        terms = []
        for factors, scale in value.terms:
            parts: list[Dim] = [
                *(f.as_dim() for f in factors),
                *[scale] * (scale != 1 or not factors),
            ]
            terms.append(functools.reduce(operator.mul, map(self.scalar, parts)))
        return functools.reduce(operator.add, terms)

    def _function(self, factor: Factor) -> Tensor:
        need(factor.kind != "symbol", "it needs an extent that cannot be computed here")
        first, *rest = map(self.scalar, factor.args)
        match factor.kind:
            case "ge0":
                return (first >= 0).cast("int64")
            case "eq0":
                return first.equals(0).cast("int64")
            case "select":
                return first.equals(0).where(rest[1], rest[0])
            case "broadcast":
                return first.equals(1).where(rest[0], first)
            case "any_of":
                return (sum(rest, first) > 0).cast("int64")
        return first.call(_OF_TWO_DIMS[factor.kind], rest[0])
