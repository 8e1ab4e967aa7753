"""What a program is, apart from its names and origins.

A function is written out as a list of records, one for each step, in which a var is the place
of the record that binds it. Aliases leave no record, and equal tuples share one, so it does not
matter whether a tuple was given a name.
"""

from __future__ import annotations

import hashlib
from collections.abc import Iterable
from typing import Any

import numpy as np

from relay2py.base.depth import deep_recursion
from relay2py.ir import dims
from relay2py.ir import nodes as n
from relay2py.ir.types import DataType, FuncType, TensorType, Type, TypeParam, parts
from relay2py.weights.tensor_bytes import raw_bytes


def structural_hash(function: n.Function) -> str:
    """Sixteen hex digits that are the same in every process."""
    with deep_recursion():
        records = _Outline(with_value_types=True).of(function)
    return hashlib.blake2b("\n".join(records).encode(), digest_size=8).hexdigest()


def structurally_equal(a: n.Definitions, b: n.Definitions) -> bool:
    """Whether two modules are one program. Types inside a body may be inferred in only one."""
    if dict(a.types) != dict(b.types) or a.functions.keys() != b.functions.keys():
        return False
    with deep_recursion():
        return all(
            _Outline().of(function) == _Outline().of(b.functions[name])
            for name, function in a.functions.items()
        )


class _Outline:
    def __init__(self, *, with_value_types: bool = False) -> None:
        self.with_value_types = with_value_types
        self.records: list[str] = []
        self.atoms: dict[n.Atom, str] = {}
        self.factors: dict[dims.Factor, dims.Dim] = {}
        self.count = 0

    def of(self, function: n.Function) -> list[str]:
        self._function(function)
        return self.records

    def _record(self, *fields: object) -> None:
        self.records.append(ascii(fields))

    def _bind(self, var: n.Var) -> None:
        self.count += 1
        self.atoms[var] = f"%{self.count}"

    def _define(self, symbols: Iterable[dims.Sym]) -> list[bool]:
        """Rename symbols by position, and say which may be negative."""
        signs = []
        for symbol in symbols:
            self.count += 1
            signs.append(dims.bounds(symbol)[0] < 0)
            if factor := symbol.factor:
                self.factors[factor] = dims.symbol(f"#{self.count}", signed=signs[-1])
        return signs

    def _factor(self, factor: dims.Factor) -> dims.Dim:
        if factor.kind != "symbol" and factor not in self.factors:
            args = dims.evaluate(factor.args, self._factor)
            self.factors[factor] = dims.FUNCTIONS[factor.kind](*args)
        return self.factors[factor] if factor in self.factors else factor.as_dim()

    def _plain(self, value: Any) -> Any:
        """An attribute or a dimension. Relay does not tell `True` from 1."""
        if isinstance(value, dims.Sym):
            value = dims.evaluate(value, self._factor)
            return value.key() if isinstance(value, dims.Sym) else value
        if isinstance(value, tuple | list):
            return tuple([self._plain(item) for item in value])
        value = value.item() if isinstance(value, np.generic) else value
        return int(value) if isinstance(value, bool) else value

    def _attrs(self, attrs: n.Attrs) -> list[tuple[str, Any]]:
        return [(key, self._plain(attrs[key])) for key in sorted(attrs)]

    def _type(self, type_: Type) -> tuple:
        if isinstance(type_, TensorType):
            return (type_.dtype, self._plain(type_.shape))
        name = type_.name if isinstance(type_, DataType | TypeParam) else ""
        generic = type_.type_params if isinstance(type_, FuncType) else ()
        return (type(type_).__name__, name, generic, [self._type(part) for part in parts(type_)])

    def _atom(self, atom: n.Atom) -> str:
        if atom not in self.atoms:
            self.atoms[atom] = self._describe(atom)
        return self.atoms[atom]

    def _describe(self, atom: n.Atom) -> str:
        if isinstance(atom, n.Constant):
            return f"{atom.type} {hashlib.sha256(raw_bytes(atom.data)).hexdigest()}"
        if isinstance(atom, n.Tuple):
            fields = ascii(self._atoms(atom.fields))
            return hashlib.blake2b(fields.encode(), digest_size=16).hexdigest()
        if isinstance(atom, n.Var):  # It is free.
            self._bind(atom)
            return self.atoms[atom]
        return f"{type(atom).__name__} {atom.name}"

    def _atoms(self, atoms: Iterable[n.Atom]) -> list[str]:
        return [self._atom(atom) for atom in atoms]

    def _function(self, function: n.Function) -> None:
        signs = self._define(function.symbols)
        for param in function.params:
            self._bind(param)
        self._record("fn", signs, self._type(function.type), self._attrs(function.attrs))
        self._block(function.body)

    def _block(self, block: n.Block) -> None:
        for binding in block.bindings:
            var, value = binding.var, binding.value
            if isinstance(value, n.Atom):
                self.atoms[var] = self._atom(value)
                continue
            self._bind(var)
            self._step(value)
            if self.with_value_types or isinstance(value, n.View | n.PackDims):
                self._record(self._type(var.type))
        self._record("result", self._atom(block.result))

    def _pattern(self, pattern: n.Pattern) -> object:
        if isinstance(pattern, n.Var):
            self._bind(pattern)
            return "var"
        if isinstance(pattern, n.Wildcard):
            return "_"
        name = pattern.name if isinstance(pattern, n.ConstructorPattern) else ""
        return (name, [self._pattern(field) for field in pattern.fields])

    def _step(self, value: n.Value) -> None:
        kind = type(value).__name__
        match value:
            case n.Call(op, args, attrs):
                self._record(kind, op, self._atoms(args), self._attrs(attrs))
            case n.Apply(callee, args):
                self._record(kind, self._atoms((callee, *args)))
            case n.Field(atom, detail) | n.Keep(atom, detail):
                self._record(kind, self._atom(atom), detail)
            case n.RefNew(atom) | n.RefRead(atom) | n.View(atom):
                self._record(kind, self._atom(atom))
            case n.RefWrite(ref, atom):
                self._record(kind, self._atoms((ref, atom)))
            case n.ReadDims(atom, extents, of_shape):
                signs = self._define([dim for dim in extents if isinstance(dim, dims.Sym)])
                self._record(kind, self._atom(atom), signs, self._plain(extents), of_shape)
            case n.PackDims(values):
                self._record(kind, self._plain(values))
            case n.Check(condition, message):
                self._record(kind, self._plain(condition), message)
            case n.KernelCall(kernel, args, sizes):
                self._record(kind, structural_hash(kernel), self._atoms(args), self._plain(sizes))
            case n.Function():
                self._function(value)
            case n.If(condition, then, otherwise):
                self._record(kind, self._atom(condition))
                self._block(then)
                self._block(otherwise)
            case n.Match(atom, clauses, complete):
                self._record(kind, self._atom(atom), len(clauses), complete)
                for clause in clauses:
                    self._record(self._pattern(clause.pattern))
                    self._block(clause.body)
