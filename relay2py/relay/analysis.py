"""Questions about an expression."""

from __future__ import annotations

from collections.abc import Callable
from typing import NoReturn

from relay2py import ir
from relay2py.relay.errors import not_offered
from relay2py.relay.expr import Expr, ExprLike, Var, handle, node_of
from relay2py.relay.nodes import post_order, variables


def post_order_visit(expr: ExprLike, fvisit: Callable[[Expr], object]) -> None:
    for node in post_order(node_of(expr)):
        fvisit(handle(node))


def all_vars(expr: ExprLike) -> list[Var]:
    return [handle(node) for node in post_order(node_of(expr)) if isinstance(node, ir.Var)]


def bound_vars(expr: ExprLike) -> list[Var]:
    return [handle(var) for var in variables(node_of(expr), bound=True)]


def free_vars(expr: ExprLike) -> list[Var]:
    """The variables that nothing in `expr` binds, in order of first use."""
    return [handle(var) for var in variables(node_of(expr), bound=False)]


def __getattr__(name: str) -> NoReturn:
    raise not_offered("relay.analysis", name, globals())
