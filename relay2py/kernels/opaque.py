"""Keeps TVM's analyser from looking through named values while it lowers intrinsics.

It substitutes each integer `let` into its uses and simplifies every `Select` under its condition,
so a chain of values that are each used twice takes exponential time. It gains only from knowing
that indices are not negative, and those stay visible.
"""

from __future__ import annotations

from typing import Any

import tvm
import tvm_ffi
from tvm import tirx

from relay2py.ops.kit import Expr

_MARK = "relay2py.hidden"
_EXTERN = tvm.ir.Op.get("tirx.call_extern")


def _hidden(value: Expr) -> Expr:
    """A call with side effects is one that the analyser does not bind."""
    dtype = str(getattr(value.ty, "dtype", ""))
    if not dtype.startswith(("int", "uint", "bool")) or isinstance(value, tirx.IntImm):
        return value
    if dtype == "int64" and not isinstance(value, tirx.Select):
        return value
    return tirx.call_extern(dtype, _MARK, value)


def _revealed(call: Expr) -> Expr:
    return call.args[1] if call.op.same_as(_EXTERN) and call.args[0].value == _MARK else call


def lower_intrinsics(module: Any) -> Any:
    """TVM's `LowerIntrin`, in linear time."""
    hide = [
        (tirx.Let, lambda let: tirx.Let(let.var, _hidden(let.value), let.body)),
        (tirx.Bind, lambda bind: tirx.Bind(bind.var, _hidden(bind.value))),
    ]
    return _mapped(tirx.transform.LowerIntrin()(_mapped(module, hide)), [(tvm.ir.Call, _revealed)])


def _mapped(module: Any, rules: list[Any]) -> Any:
    functions = module.functions.items()
    return tvm.IRModule(
        {name: f.with_body(tvm_ffi.structural_map(f.body, rules)) for name, f in functions}
    )
