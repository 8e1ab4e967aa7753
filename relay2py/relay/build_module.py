"""Putting values in place of variables, and the files that hold weights."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from dataclasses import fields, replace
from typing import Any, NoReturn

from relay2py import ir
from relay2py.ir import graph
from relay2py.relay.analysis import bound_vars, free_vars
from relay2py.relay.errors import here, not_offered
from relay2py.relay.expr import ExprLike, Var, as_expr, handle, node_of, to_array, var_node
from relay2py.relay.function import Function
from relay2py.relay.nodes import post_order
from relay2py.runtime.tensors import from_numpy
from relay2py.weights import params_from_bytes, params_to_bytes


def bind(expr: ExprLike, binds: Mapping[Var, ExprLike]) -> Any:
    """Replace variables. A function loses those parameters, and gains any that come free."""
    expr = as_expr(expr)
    values = {var_node(var): node_of(value) for var, value in binds.items()}
    if not isinstance(expr, Function):
        return handle(_substitute(expr, values))
    kept = tuple(param for param in expr.node.params if param not in values)
    bound = replace(expr.node, params=kept, body=_substitute(expr.body, values))
    outer = set(free_vars(expr))
    gained = [var.node for var in free_vars(handle(bound)) if var not in outer]
    return handle(replace(bound, params=(*kept, *gained)))


def _substitute(expr: ExprLike, values: Mapping[ir.Var, graph.Expr]) -> graph.Expr:
    for var in bound_vars(expr):
        if var.node in values:
            message = f"cannot bind %{var.name_hint}, as the expression binds it itself"
            raise ir.RelayError(message, here(), code="scope")
    new: dict[graph.Expr, graph.Expr] = dict(values.items())

    def changed(value: Any) -> Any:
        if isinstance(value, tuple):
            return tuple(map(changed, value))
        return new.get(value, value) if isinstance(value, graph.Node | ir.Var) else value

    for node in post_order(node_of(expr)):
        if isinstance(node, graph.Node):
            parts = {field.name: getattr(node, field.name) for field in fields(node)}
            if (after := {name: changed(value) for name, value in parts.items()}) != parts:
                new[node] = replace(node, **after)
    return changed(node_of(expr))


def bind_params_by_name(func: Function, params: Mapping[str, ExprLike]) -> Function:
    """Make constants of the parameters that `params` names. Its other tensors are ignored."""
    uses, binds = Counter(param.name_hint for param in func.params), {}
    for param in func.params:
        name, declared = param.name_hint, param.node.type
        if name not in params:
            continue
        if uses[name] > 1:
            raise ir.RelayError(f"{uses[name]} parameters are named {name}", here(), code="params")
        constant = ir.Constant(to_array(params[name]), name)
        if isinstance(declared, ir.TensorType) and not declared.matches(constant.type):
            message = f"%{name} must be {declared}, but its tensor is {constant.type}"
            raise ir.RelayError(message, here(), code="params")
        binds[param] = handle(constant)
    return bind(func, binds)


def save_param_dict(params: Mapping[str, ExprLike]) -> bytearray:
    """The bytes of a `.params` file."""
    return bytearray(params_to_bytes({name: to_array(value) for name, value in params.items()}))


def load_param_dict(param_bytes: bytes | bytearray) -> dict[str, Any]:
    tensors = params_from_bytes(param_bytes)
    return {name: from_numpy(array.copy()) for name, array in tensors.items()}


def __getattr__(name: str) -> NoReturn:
    raise not_offered("relay.build_module", name, globals())
