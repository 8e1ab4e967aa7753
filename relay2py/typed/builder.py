"""Writing typed blocks: each call gets its type, its run-time checks and its expansion."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from relay2py import ir
from relay2py.ir import dims, walk
from relay2py.ir.types import map_dims
from relay2py.ops import OPS, OpTypeError
from relay2py.ops.qnn.options import DEFAULT_QNN, QnnOptions
from relay2py.ops.table import deferring, require, run_rule
from relay2py.typed.calls import require_inputs, result_type
from relay2py.typed.fold import fold_call

MAX_FOLLOWED = 64  # Elements of an integer tensor whose values are followed as dimensions.
USUAL_EXTENT = 1024  # Arithmetic that overflows at extents of this size is not about shapes.


class Builder:
    """Collects the bindings of one block at a time; `open` and `close` nest them.

    With `follow`, it propagates the values of small integer tensors from constants and shapes.
    """

    def __init__(self, *, follow: bool = True, qnn: QnnOptions = DEFAULT_QNN) -> None:
        self.qnn = qnn
        self.origin = ir.NOWHERE  # This and the next are given to each binding that is added.
        self.fusion_group = 0
        self.bindings: list[ir.Binding] = []
        self._follow = follow
        self._known: dict[ir.Atom, np.ndarray] = {}
        self._places: dict[ir.Atom, tuple[list[ir.Binding], int]] = {}
        self._outer: list[tuple[list[ir.Binding], int]] = []
        self._checked: dict[ir.Dim, None] = {}
        self._counters = {"n": itertools.count(), "k": itertools.count()}
        self._depth = 0

    @property
    def is_open(self) -> bool:
        return bool(self._outer)

    def open(self) -> None:
        self._outer.append((self.bindings, len(self._checked)))
        self.bindings = []

    def close(self, result: ir.Atom) -> ir.Block:
        block = ir.Block(tuple(self.bindings), result)
        self.bindings, checks = self._outer.pop()
        while len(self._checked) > checks:
            self._checked.popitem()
        return block

    def append(self, binding: ir.Binding) -> ir.Var:
        self._places[binding.var] = self.bindings, len(self.bindings)
        self.bindings.append(binding)
        if isinstance(binding.value, ir.Check):
            self._checked[binding.value.condition] = None
        return binding.var

    def add(self, value: ir.Value, type_: ir.Type = ir.UNIT) -> ir.Var:
        return self.append(ir.Binding(ir.Var("", type_), value, self.origin, self.fusion_group))

    def binding_of(self, atom: ir.Atom) -> ir.Binding | None:
        if atom not in self._places:
            return None
        bindings, position = self._places[atom]
        return bindings[position]

    def set_origin(self, var: ir.Var, origin: ir.Origin) -> None:
        bindings, position = self._places[var]
        bindings[position] = replace(bindings[position], origin=origin)

    def claim(self, result: ir.Atom, start: int) -> None:
        """Give `origin` to the binding of `result`, and mark the others from `start` on partial."""
        for binding in self.bindings[start:]:
            if binding.var is not result:
                self.set_origin(binding.var, self.origin.step())
        earlier = self.binding_of(result)
        if earlier and earlier.origin.partial and not self.origin.partial:
            self.set_origin(earlier.var, self.origin.absorbing(earlier.origin))

    def symbol(self, *, signed: bool = False) -> ir.Sym:
        stem = "k" if signed else "n"
        return dims.symbol(f"{stem}{next(self._counters[stem]) or ''}", signed=signed)

    def named(self, type_: ir.Type) -> ir.Type:
        """`type_` with a new symbol for each `?`."""
        return map_dims(type_, lambda _: self.symbol())

    def check(self, condition: ir.Sym, message: str) -> None:
        if condition not in self._checked:
            self.add(ir.Check(condition, f"{self.origin.op}: {message}".removeprefix(": ")))

    # What follows is the `Builder` protocol of operator expansions.

    def call(self, op: str, /, *args: ir.Atom, **attrs: Any) -> ir.Atom:
        self._depth += 1
        try:
            with deferring(self.check):
                return self._call(op, args, attrs)
        except OpTypeError as error:
            if self._depth > 1:
                error.arg = None  # It counts the inputs of a call that the user never wrote.
            raise
        finally:
            self._depth -= 1

    def _call(self, name: str, args: tuple[ir.Atom, ...], attrs: ir.Attrs) -> ir.Atom:
        op, types = OPS[name], tuple([arg.type for arg in args])
        attrs = op.normalise(attrs)
        require_inputs(op, types)
        type_ = result_type(op, types, attrs) if op.type_rule else ir.UNKNOWN
        if op.expand and (self._follow or not op.type_rule):
            expanded = run_rule(op.expand, (self, *args), op.with_defaults(attrs))
            if expanded is not None:
                return ir.Tuple(tuple(expanded)) if isinstance(expanded, tuple | list) else expanded
        call = ir.Call(name, args, attrs)
        values = self._followed(call, type_) if self._follow and op.fold else None
        if values is not None and values.dtype == object:
            return self.pack(values.ravel().tolist(), type_)  # type: ignore[arg-type]
        var = self.add(call, type_)
        if values is not None:
            self._known[var] = values
        return var

    def _followed(self, call: ir.Call, type_: ir.Type) -> np.ndarray | None:
        if not _is_followable(type_):
            return None
        leaves = [self.values(atom) for atom in walk.operands(call)]
        if any(leaf is None for leaf in leaves):
            return None
        symbolic = any(leaf is not None and leaf.dtype == object for leaf in leaves)

        def array(atom: ir.Atom) -> np.ndarray:
            values = self.values(atom)
            assert values is not None
            return _objects(values.ravel().tolist(), values.shape) if symbolic else values

        values = fold_call(call, type_, array, symbolic=symbolic)
        if symbolic and values is not None:
            assert isinstance(type_, ir.TensorType)
            if any(_may_wrap(value, type_.dtype) for value in values.ravel().tolist()):
                return None
        return values

    def values(self, atom: ir.Atom) -> np.ndarray | None:
        """The elements of a followed tensor: numbers, or with dtype `object` dimensions."""
        if isinstance(atom, ir.Constant):
            return atom.data if _is_followable(atom.type) else None
        return self._known.get(atom)

    def field(self, value: ir.Atom, index: int) -> ir.Atom:
        if isinstance(value, ir.Tuple):
            return value.fields[index]
        assert isinstance(value.type, ir.TupleType)
        return self.add(ir.Field(value, index), value.type.fields[index])

    def dims(self, tensor: ir.Atom, *, signed: bool = True) -> tuple[ir.Dim, ...]:
        type_ = tensor.type
        assert isinstance(type_, ir.TensorType)
        if int(type_.size) > MAX_FOLLOWED:
            raise OpTypeError(f"{type_} is too long to hold a shape")
        values = self.values(tensor) if self._follow else None
        if values is not None:
            return tuple(_objects(values.ravel().tolist(), (values.size,)))
        symbols = tuple(self.symbol(signed=signed) for _ in range(int(type_.size)))
        self.add(ir.ReadDims(tensor, symbols))
        return symbols

    def extents(self, tensor: ir.Atom) -> tuple[ir.Dim, ...]:
        values = self.dims(tensor, signed=False)  # Reading such a symbol checks its sign.
        for value in values:
            require(value >= 0, f"an extent cannot be negative, as {value} is")
        return values

    def pack(self, values: Sequence[ir.Dim], type_: ir.TensorType) -> ir.Atom:
        if not self._follow:
            return self.add(ir.PackDims(tuple(values)), type_)
        if not any(isinstance(value, ir.Sym) for value in values):
            wrapped = np.array([int(value) % 2**64 for value in values], "uint64").view("int64")
            return ir.Constant(wrapped.astype(type_.dtype).reshape(type_.shape))
        var = self.add(ir.PackDims(tuple(values)), type_)
        if _is_followable(type_):
            self._known[var] = _objects(values, type_.shape)
        return var


def _is_followable(type_: ir.Type) -> bool:
    if not (isinstance(type_, ir.TensorType) and type_.is_static):
        return False
    return type_.dtype not in ir.FLOATS and int(type_.size) <= MAX_FOLLOWED


def _may_wrap(value: ir.Dim, dtype: str) -> bool:
    """Whether `value` could overflow `dtype`. Symbolic arithmetic would not wrap, as kernels do."""
    if dtype == "bool":
        return False
    terms = value.terms if isinstance(value, ir.Sym) else (((), int(value)),)
    limits = np.iinfo(dtype)
    reach = [scale * USUAL_EXTENT ** len(factors) for factors, scale in terms]
    highest, lowest = sum(n for n in reach if n > 0), sum(n for n in reach if n < 0)
    return highest > limits.max or lowest < limits.min


def _objects(values: Sequence[ir.Dim], shape: Sequence[ir.Dim]) -> np.ndarray:
    array = np.empty(len(values), object)
    for position, value in enumerate(values):
        array[position] = value if isinstance(value, ir.Sym) else int(value)
    return array.reshape(shape)
