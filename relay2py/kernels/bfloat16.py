"""Arithmetic on bfloat16 as arithmetic on float32, rounded after each operation.

TVM has a pass for this, which fails on any named value.
"""

from __future__ import annotations

from typing import Any

import tvm
import tvm_ffi
from tvm import tirx

from relay2py.ops import arith
from relay2py.ops.kit import Expr

_ARITHMETIC = (tirx.Add, tirx.Sub, tirx.Mul, tirx.Div)


def _is_bfloat16(node: Any) -> bool:
    return isinstance(node.ty, tvm.ir.PrimType) and str(node.ty.dtype) == "bfloat16"


def _mentions_bfloat16(function: Any) -> bool:
    """Every bfloat16 starts as an argument, a literal or a cast."""
    found = [str(param.ty.dtype) == "bfloat16" for param in function.params]

    def note(node: Expr) -> Expr:
        found.append(_is_bfloat16(node))
        return node

    tvm_ffi.structural_map(function.body, [(tirx.Cast, note), (tirx.FloatImm, note)])
    return any(found)


def widen_bfloat16(function: Any) -> Any:
    """A PrimFunc in which a bfloat16 is only ever loaded or stored, as 16 bits."""
    if not _mentions_bfloat16(function):
        return function
    names: dict[Expr, Expr] = {}

    def widen(node: Expr) -> Expr:
        if not _is_bfloat16(node):
            return node
        if isinstance(node, tvm.ir.Var):
            return names.setdefault(node, tirx.Var(node.name, "float32"))
        return _widened(node)

    rules = [(tirx.BufferStore, _store), (tvm.ir.Expr, widen)]
    return function.with_body(tvm_ffi.structural_map(function.body, rules))


def _widened(node: Expr) -> Expr:
    """`node` as a float32. Its operands are widened already."""
    if isinstance(node, tirx.FloatImm):
        return arith.number(node.value, "float32")
    if isinstance(node, tirx.Cast):
        return arith.cast(node.value, "float32")
    if isinstance(node, _ARITHMETIC):  # Unrounded, a result would depend on what is fused.
        return arith.round_to_bfloat16(type(node)(node.a, node.b))
    if isinstance(node, tirx.Min | tirx.Max):
        return type(node)(node.a, node.b)
    if isinstance(node, tirx.Select):
        return tirx.Select(node.condition, node.true_value, node.false_value)
    if isinstance(node, tirx.Let):
        return tirx.Let(node.var, node.value, node.body)
    if isinstance(node, tvm.ir.Call):
        return tirx.call_intrin("float32", node.op, *node.args)
    loaded = tirx.Cast("uint32", tirx.reinterpret("uint16", node))
    return tirx.reinterpret("float32", loaded << 16)


def _store(store: Any) -> Any:
    if str(store.buffer.dtype) != "bfloat16":
        return store
    rounded = tirx.reinterpret("uint32", arith.round_to_bfloat16(store.value))
    value = tirx.reinterpret("bfloat16", tirx.Cast("uint16", rounded >> 16))
    return tirx.BufferStore(store.buffer, value, store.indices)
