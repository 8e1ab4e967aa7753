"""Keeps TVM's analyser from expanding long chains of named values.

It replaces each name by its value, so a dozen steps that each use the last one twice, as `relu`
does, take it hours. It runs in several passes and in the code generator, and cannot be turned off.
"""

from __future__ import annotations

from typing import Any

import tvm
import tvm_ffi
from tvm import tirx

from relay2py.ops.kit import Expr, const

MAX_EXPANDED = 16  # Names that the analyser may meet as it expands one value.
_NAN_BITS = 0x7FC00000


def _hidden(value: Expr) -> Expr:
    """What LLVM folds to `value`, while the analyser knows nothing about it.

    Passes do not look into a value that seems to have an effect, as the call does. The code
    generator looks, but holds that NaN equals itself, and so it keeps only the call.
    """
    nan = tirx.reinterpret("float32", const(_NAN_BITS, "int32"))
    unknown = tirx.call_llvm_intrin("int64", "llvm.ctpop", const(0, "int64"))
    element, _, lanes = str(value.ty.dtype).partition("x")
    unknown = tirx.Cast(element, unknown)
    unknown = tirx.Broadcast(unknown, int(lanes)) if lanes else unknown
    return tirx.Select(tirx.EQ(nan, nan), unknown, value)


class _Chains:
    def __init__(self) -> None:
        self._sizes: dict[Expr, int] = {}

    def _size(self, expr: Expr) -> int:
        met = []

        def meet(var: Expr) -> Expr:
            met.append(self._sizes.get(var, 0))
            return var

        tvm_ffi.structural_map(expr, (tvm.ir.Var, meet))
        return sum(met)

    def _named(self, var: Expr, value: Expr) -> Expr:
        value = self.cut(value)
        size = self._size(value)
        self._sizes[var] = 1 if size > MAX_EXPANDED else 1 + size
        return _hidden(value) if size > MAX_EXPANDED else value

    def cut(self, expr: Expr) -> Expr:
        """Only values are cut, never indices, which TVM does simplify."""
        names = []
        while isinstance(expr, tirx.Let):
            names.append((expr.var, self._named(expr.var, expr.value)))
            expr = expr.body
        if isinstance(expr, tvm.ir.Call) and expr.op.name.endswith("if_then_else"):
            expr = tirx.if_then_else(expr.args[0], self.cut(expr.args[1]), self.cut(expr.args[2]))
        for var, value in reversed(names):
            expr = tirx.Let(var, value, expr)
        return expr

    def store(self, store: Any) -> Any:
        return tirx.BufferStore(store.buffer, self.cut(store.value), store.indices)

    def bind(self, bind: Any) -> Any:
        return tirx.Bind(bind.var, self.cut(bind.value))


@tirx.transform.prim_func_pass(opt_level=0)
def hide_long_chains(function: Any, module: Any, context: Any) -> Any:
    """Run it before FlattenBuffer, and again after VectorizeLoop, which spoils the disguise."""
    chains = _Chains()
    rules = [(tirx.BufferStore, chains.store), (tirx.Bind, chains.bind)]
    return function.with_body(tvm_ffi.structural_map(function.body, rules))
