"""Label the values of a graph `%0`, `%1`... as `print(mod)` does, so a user can look them up."""

from __future__ import annotations

import itertools
from collections import Counter
from dataclasses import replace

from relay2py.ir import graph
from relay2py.ir.flatten import children, operands, post_order, regions
from relay2py.ir.trampoline import Task, run


class Numbering:
    """TVM numbers a value when it prints the value's first user, and counts on through a module."""

    def __init__(self, calls_as_leaves: set[graph.Expr]) -> None:
        self.calls_as_leaves = calls_as_leaves  # Such as `Nil()`, which TVM numbers as a call.
        self.numbers = itertools.count()
        self.visited: set[graph.Node] = set()
        self.uses: Counter[graph.Expr] = Counter()

    def label(self, function: graph.Function) -> None:
        self.uses = Counter([child for node in post_order(function) for child in children(node)])
        run(self._visit(function))

    def _number(self, expr: graph.Expr) -> None:
        if isinstance(expr, graph.Node) and not (expr.origin.label or expr.origin.partial):
            expr.origin = replace(expr.origin, label=f"%{next(self.numbers)}")
        elif expr in self.calls_as_leaves:
            self.calls_as_leaves.remove(expr)
            next(self.numbers)

    def _visit(self, node: graph.Expr) -> Task[None]:
        if not isinstance(node, graph.Node) or node in self.visited:
            return
        self.visited.add(node)
        used = operands(node)
        if isinstance(node, graph.Call | graph.Tuple | graph.Field):
            for operand in used:
                yield self._visit(operand)
            # A callee is printed after its arguments.
            for operand in (*used[1:], used[0]) if isinstance(node, graph.Call) else used:
                self._number(operand)
            return
        for operand in used:
            yield self._visit(operand)
            self._number(operand)
        for _, inside in regions(node):
            for part in inside:
                yield self._visit(part)
                if self.uses[part] > 1:  # Otherwise it is printed in place.
                    self._number(part)
