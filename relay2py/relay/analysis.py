"""Questions about an expression. None recurses, so a chain may be of any length."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from relay2py import ir
from relay2py.ir import graph
from relay2py.ir.flatten import children, regions
from relay2py.relay.errors import not_offered
from relay2py.relay.expr import Expr, Var, handle, node_of


def nodes_under(expr: Any) -> list[graph.Expr]:
    """Every node and leaf once, from left to right, each after those that it uses."""
    order, seen = [], set()
    pending = [(node_of(expr), False)]
    while pending:
        node, is_done = pending.pop()
        if is_done:
            order.append(node)
        elif node not in seen:
            seen.add(node)
            inner = [*_binders(node), *children(node)] if isinstance(node, graph.Node) else []
            pending += [(node, True), *[(child, False) for child in reversed(inner)]]
    return order


def _binders(node: graph.Expr) -> list[ir.Var]:
    opened = regions(node) if isinstance(node, graph.Node) else []
    return [var for bound, _ in opened for var in bound]


def post_order_visit(expr: Any, fvisit: Callable[[Expr], Any]) -> None:
    for node in nodes_under(expr):
        fvisit(handle(node))


def all_vars(expr: Any) -> list[Var]:
    return [handle(node) for node in nodes_under(expr) if isinstance(node, ir.Var)]


def bound_vars(expr: Any) -> list[Var]:
    return _vars(expr, bound=True)


def free_vars(expr: Any) -> list[Var]:
    """The variables that nothing in `expr` binds, in order of first use."""
    return _vars(expr, bound=False)


def _vars(expr: Any, *, bound: bool) -> list[Var]:
    nodes = nodes_under(expr)
    binders = {var for node in nodes for var in _binders(node)}
    return [handle(v) for v in nodes if isinstance(v, ir.Var) and (v in binders) == bound]


def __getattr__(name: str) -> Any:
    raise not_offered("relay.analysis", name, globals())
