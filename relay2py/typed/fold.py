"""Evaluating a call at conversion time, by its operator's `fold` rule."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from relay2py import ir
from relay2py.ir.dims import NeedsStatic
from relay2py.ops import OPS, attrs_of
from relay2py.ops.table import run_rule


def fold_call(
    call: ir.Call, type_: ir.Type, array: Callable[[ir.Atom], np.ndarray], *, symbolic: bool = False
) -> Any:
    """The result as arrays in tuples, or None. `array` gives the value of each input tensor."""
    rule = OPS[call.op].fold
    if rule is None or ir.dims.factors(tuple(call.attrs.values())):
        return None
    inputs = [
        tuple(map(array, arg.fields)) if isinstance(arg, ir.Tuple) else array(arg)
        for arg in call.args
    ]
    try:
        with np.errstate(all="ignore"):
            result = run_rule(rule, (type_, *inputs), attrs_of(call))
            return None if result is None else _as_type(result, type_, symbolic)
    except NeedsStatic:
        return None


def _as_type(value: Any, type_: ir.Type, symbolic: bool) -> Any:
    if isinstance(type_, ir.TupleType):
        return tuple(_as_type(v, t, symbolic) for v, t in zip(value, type_.fields, strict=True))
    assert isinstance(type_, ir.TensorType)
    if isinstance(value, ir.Sym):
        value, element = np.empty((), object), value
        value[()] = element
    array = np.asarray(value).astype(object if symbolic else type_.dtype, copy=False)
    shape = tuple(map(int, type_.shape))
    return array if array.shape == shape else np.broadcast_to(array, shape)
