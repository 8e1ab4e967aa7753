"""Questions about a graph of expressions. None recurses, so a chain may be of any length.

These work on the IR's nodes and know nothing of handles, so that handles can use them.
"""

from __future__ import annotations

from collections.abc import Iterable

from relay2py import ir
from relay2py.check import check
from relay2py.ir import graph, walk
from relay2py.ir.flatten import children, flatten, regions
from relay2py.ir.printer import print_function
from relay2py.relay.errors import here


def post_order(root: graph.Expr) -> list[graph.Expr]:
    """Every node and leaf once, from left to right, each after those that it uses."""
    order, seen = [], set()
    pending = [(root, False)]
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


def variables(root: graph.Expr, *, bound: bool) -> list[ir.Var]:
    """Those that something under `root` binds, or else the free ones, in order of first use."""
    nodes = post_order(root)
    binders = {var for node in nodes for var in _binders(node)}
    return [var for var in nodes if isinstance(var, ir.Var) and (var in binders) == bound]


def closed(root: graph.Expr) -> graph.Function:
    """The function from the free variables of `root` to its value."""
    return graph.Function(tuple(variables(root, bound=False)), root, origin=here())


def as_function(root: graph.Expr) -> graph.Function:
    return root if isinstance(root, graph.Function) else closed(root)


def module_of(function: graph.Function) -> ir.Module:
    main = flatten(function)
    return ir.Module({"main": main}, source=script_of([main]))


def script_of(functions: Iterable[ir.Function]) -> ir.Source | None:
    """The file that built the first binding: run-time errors name lines in one file only."""
    for function in functions:
        origins = [binding.origin for binding in walk.all_bindings(function.body)]
        for origin in [*origins, function.origin]:
            if origin.source:
                return origin.source
    return None


def infer_type(root: graph.Expr) -> ir.Type:
    """What follows from `root` alone, with no module."""
    return check(module_of(closed(root))).functions["main"].result


def text_of(root: graph.Expr, *, metadata: bool) -> str:
    """Anything but a closed function is shown as a function of its free variables."""
    if not isinstance(root, graph.Function) or variables(root, bound=False):
        root = closed(root)
    return print_function(flatten(root), metadata=metadata)
