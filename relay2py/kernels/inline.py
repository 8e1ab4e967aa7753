"""Elements of TE tensors as expressions over buffers, with cheap producers computed in place.

TVM's own inliner copies an expression for each use, and its simplifier rewrites float arithmetic.
This one names every value that it loads or computes, once, and rewrites nothing.
"""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import tvm
import tvm_ffi
from tvm import tirx

from relay2py.ir import TensorType
from relay2py.ops.kit import Expr, Tensor, index, scalar, shape_of
from relay2py.ops.loops import Buffer

_IF_THEN_ELSE = tirx.if_then_else(tirx.Var("condition", "bool"), 0, 1).op
_TENSOR_LOAD = tvm.ir.Op.get("te.tensor_load")


class Stage(NamedTuple):
    """A TE tensor as a dictionary key, which the tensor itself cannot be at rank 0."""

    op: Any
    value_index: int

    @classmethod
    def of(cls, tensor: Tensor) -> Stage:
        return cls(tensor.op, tensor.value_index)

    @property
    def tensor(self) -> Tensor:
        return self.op.output(self.value_index)

    @property
    def type(self) -> TensorType:
        tensor = self.tensor
        return TensorType(shape_of(tensor), str(tensor.dtype))


def read_by(load: Expr) -> tuple[Stage, list[Expr]]:
    tensor, *at = load.args
    return Stage.of(tensor), at


def is_load(expr: Expr) -> bool:
    return isinstance(expr, tvm.ir.Call) and expr.op.same_as(_TENSOR_LOAD)


def is_if_then_else(call: Expr) -> bool:
    return call.op.same_as(_IF_THEN_ELSE)


def loads_in(exprs: Sequence[Expr]) -> list[Expr]:
    """Every `tensor[indices]` in `exprs`."""
    found = []

    def note(call: Expr) -> Expr:
        if is_load(call):
            found.append(call)
        return call

    tvm_ffi.structural_map(list(exprs), (tvm.ir.Call, note))
    return found


def substitute(node: Any, values: Mapping[Any, Expr]) -> Any:
    return tvm_ffi.structural_map(node, (tvm.ir.Var, lambda var: values.get(var, var)))


def bind_axes(axes: Sequence[Any], at: Sequence[Expr]) -> dict[Any, Expr]:
    return {axis.var: index(i).astype(axis.var.ty.dtype) for axis, i in zip(axes, at)}


class Inliner:
    """Builds one expression.

    `values` says what the variables of a compute stand for. `given` has the tensors whose element
    the caller holds already, such as an accumulator.
    """

    def __init__(
        self,
        buffers: Mapping[Stage, Buffer],
        values: dict[Any, Expr],
        given: Mapping[Stage, Expr] | None = None,
        known: ChainMap[tuple[Stage, int], Expr] | None = None,
    ) -> None:
        self._buffers, self._values, self._given = buffers, values, given or {}
        self._known = known.new_child() if known is not None else ChainMap()
        self._lets: list[tuple[Expr, Expr]] = []

    def closed(self, expr: Expr) -> Expr:
        """`expr` with no TE tensor left in it."""
        result = self._open(expr)
        if self._lets and result.same_as(self._lets[-1][0]):
            result = self._lets.pop()[1]
        for var, value in reversed(self._lets):
            result = tirx.Let(var, value, result)
        return result

    def _open(self, expr: Expr) -> Expr:
        rules = [(tvm.ir.Var, self._var), (tirx.Let, self._let), (tvm.ir.Call, self._call)]
        return tvm_ffi.structural_map(scalar(expr), rules, order="pre")

    def _name(self, value: Expr) -> Expr:
        if isinstance(value, tvm.ir.Var | tirx.IntImm | tirx.FloatImm):
            return value
        self._lets.append((tirx.Var("v", value.ty), value))
        return self._lets[-1][0]

    def _var(self, var: Expr) -> Expr:
        return self._values.get(var, var)

    def _let(self, let: Expr) -> Expr:
        while isinstance(let, tirx.Let):
            self._values[let.var] = self._name(self._open(let.value))
            let = let.body
        return self._name(self._open(let))

    def _call(self, call: Expr) -> Expr:
        if is_load(call):
            tensor, at = read_by(call)
            return self._load(tensor, [] if tensor in self._given else [self._open(i) for i in at])
        if not is_if_then_else(call):
            return call
        # The condition may be all that keeps a branch's loads in bounds, so they stay inside it.
        condition = self._open(call.args[0])
        branches = [
            Inliner(self._buffers, self._values, self._given, self._known).closed(branch)
            for branch in (call.args[1], call.args[2])
        ]
        return self._name(tirx.if_then_else(condition, *branches))

    def _load(self, tensor: Stage, at: list[Expr]) -> Expr:
        key = (tensor, tvm_ffi.structural_hash(at))
        if key not in self._known:
            if tensor in self._given:
                value = scalar(self._given[tensor])
            elif tensor in self._buffers:
                value = tirx.BufferLoad(self._buffers[tensor], [index(i) for i in at])
            else:
                self._values.update(bind_axes(tensor.op.axis, at))
                value = self._open(tensor.op.body[tensor.value_index])
            self._known[key] = self._name(value)
        return self._known[key]
