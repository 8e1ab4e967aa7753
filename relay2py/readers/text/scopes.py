"""What each `%name` means at a point in the text.

Variables are lexically scoped. A graph binding, `%3 = ...;`, only names a node, and TVM prints it
wherever it first meets that node: a use may be in another branch, in another function, or above.
"""

from __future__ import annotations

from dataclasses import dataclass, fields
from typing import Any

from relay2py.ir import Origin, RelayError, Var, graph, nearest


@dataclass(eq=False, repr=False)
class Forward(graph.Node):
    """A use of a name that is not yet defined."""

    name: str
    hint: str
    target: graph.Expr | None = None


class Scopes:
    def __init__(self) -> None:
        self.visible: dict[str, graph.Expr] = {}
        self.free_vars: dict[str, Var] = {}
        self.every_var: dict[str, Var] = {}  # The last of each name, in scope or not.
        self._shadowed: list[tuple[str, graph.Expr | None]] = []
        self._nodes: dict[str, graph.Expr] = {}  # This function's graph bindings.
        self._earlier_nodes: dict[str, graph.Expr] = {}
        self._forward: dict[str, Forward] = {}

    def mark(self) -> int:
        return len(self._shadowed)

    def leave(self, mark: int) -> None:
        """End the scope of all that was bound since `mark`."""
        while len(self._shadowed) > mark:
            name, outer = self._shadowed.pop()
            if outer is None:
                del self.visible[name]
            else:
                self.visible[name] = outer

    def bind(self, var: Var) -> None:
        self.every_var[var.name] = var
        self._show(var.name, var)

    def bind_free(self, var: Var) -> None:
        self.free_vars.setdefault(var.name, var)

    def bind_node(self, name: str, value: graph.Expr) -> None:
        self._nodes[name] = value
        self._show(name, value)
        self.meet_earlier_uses(name, value)

    def meet_earlier_uses(self, name: str, value: graph.Expr) -> None:
        forward = self._forward.get(name)
        if forward and forward.target is None:
            forward.target = value

    def _show(self, name: str, value: graph.Expr) -> None:
        self._shadowed.append((name, self.visible.get(name)))
        self.visible[name] = value

    def find(self, name: str) -> graph.Expr | None:
        return self.visible.get(name) or self.free_vars.get(name) or self._nodes.get(name)

    def forward(self, name: str, origin: Origin) -> Forward:
        if name not in self._forward:
            # Only the first is likely to be reported, and a hint costs a search.
            wanted = not self._forward and not name.isdigit()
            known = [f"%{other}" for other in (*self.visible, *self.free_vars)] if wanted else []
            self._forward[name] = Forward(name, nearest(f"%{name}", known), origin=origin)
        return self._forward[name]

    def finish(self, function: graph.Function) -> None:
        """Complete a global function: give it its free variables and resolve its forward uses."""
        function.params = (*self.free_vars.values(), *function.params)
        for name, forward in self._forward.items():
            forward.target = forward.target or self._earlier_nodes.get(name)
            if forward.target is None:
                raise self._unbound(forward)
        if self._forward:
            _replace_forwards([function, *self._nodes.values()])
        self._earlier_nodes.update(self._nodes)
        self.free_vars, self._nodes, self._forward = {}, {}, {}

    def _unbound(self, use: Forward) -> RelayError:
        hint = use.hint
        if var := self.every_var.get(use.name):
            hint = f"the %{use.name} that is bound on line {var.origin.line} is not in scope here"
        return RelayError(f"%{use.name} is not defined", use.origin, code="unbound", hint=hint)


def _replace_forwards(roots: list[graph.Expr]) -> None:
    """Put its target in the place of each `Forward`, in a walk that also finds cycles."""
    finished: dict[graph.Node, bool] = {}  # False while the walk is inside the node.
    stack = [(root, False) for root in roots if isinstance(root, graph.Node)]
    while stack:
        node, leaving = stack.pop()
        names = [field.name for field in fields(node) if field.name != "origin"]
        if leaving:
            for name in names:
                setattr(node, name, _resolved(getattr(node, name)))
            finished[node] = True
        elif node not in finished:
            finished[node] = False
            stack.append((node, True))
            stack += [(child, False) for name in names for child in _nodes_in(getattr(node, name))]
        elif not finished[node]:
            name = f"%{node.name}" if isinstance(node, Forward) else node.origin.label
            message = f"{name or 'this value'} is defined in terms of itself"
            hint = "a function that calls itself needs `let %name = fn ...` or `def`"
            raise RelayError(message, node.origin, code="cycle", hint=hint)


def _nodes_in(value: object) -> list[graph.Node]:
    if isinstance(value, tuple):
        return [node for item in value for node in _nodes_in(item)]
    return [value] if isinstance(value, graph.Node) else []


def _resolved(value: object) -> Any:
    if isinstance(value, tuple):
        return tuple([_resolved(item) for item in value])
    return value.target if isinstance(value, Forward) else value
