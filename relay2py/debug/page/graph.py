"""A lowered module as a graph whose nodes are kernel calls, inputs, function calls and branches."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field

from relay2py import ir
from relay2py.harness.case import Site
from relay2py.ir import walk

# A function with more parameters has its weights among them, which would swamp the drawing.
MAX_INPUTS = 16
FIRST_INPUTS = 3


@dataclass
class Node:
    title: str
    type: str
    origins: list[ir.Origin] = field(default_factory=list)
    site: Site | None = None


class Graph:
    """Views, fields and other steps that compute nothing are not drawn: edges pass through them."""

    def __init__(self, module: ir.Module, sites: Iterable[Site]) -> None:
        self.nodes: list[Node] = []
        self.edges: dict[tuple[int, int], None] = {}  # Each goes from an earlier node to a later.
        self._sites = {site.binding.var: site for site in sites}
        self._sources: dict[ir.Atom, list[int]] = {}
        self._inputs: dict[ir.Atom, str] = {}  # Drawn when something first reads them.
        for name, function in module.functions.items():
            self._function("" if name == "main" else f"@{name} ", function)

    def _function(self, owner: str, function: ir.Function) -> list[int]:
        drawn = function.params[: FIRST_INPUTS if len(function.params) > MAX_INPUTS else None]
        self._inputs.update({param: f"{owner}%{param.name}" for param in drawn})
        return self._block(function.body)

    def _block(self, block: ir.Block) -> list[int]:
        for binding in block.bindings:
            self._sources[binding.var] = self._binding(binding)
        return self._read(block.result)

    def _read(self, value: ir.Value) -> list[int]:
        found = []
        for atom in walk.operands(value):
            if atom in self._inputs:
                self._sources[atom] = self._add(Node(self._inputs.pop(atom), _short(atom.type)), [])
            found += self._sources.get(atom, [])
        return list(dict.fromkeys(found))

    def _binding(self, binding: ir.Binding) -> list[int]:
        value, type_ = binding.value, _short(binding.var.type)
        if isinstance(value, ir.Function):
            return self._function(f"%{binding.var.name} ", value)
        sources = self._read(value)
        if site := self._sites.get(binding.var):
            return self._add(Node(site.wrapper.name, type_, site.origins, site), sources)
        if isinstance(value, ir.Match):
            for clause in value.clauses:
                self._sources.update(dict.fromkeys(walk.pattern_vars(clause.pattern), sources))
        if isinstance(value, ir.If | ir.Match):
            results = [node for block in walk.blocks(value) for node in self._block(block)]
            title = type(value).__name__.lower()
            return self._add(Node(title, type_, [binding.origin]), [*sources, *results])
        if isinstance(value, ir.Apply):
            title = "@" * isinstance(value.callee, ir.Global) + getattr(value.callee, "name", "")
            return self._add(Node(f"{title}()", type_, [binding.origin]), sources)
        return sources

    def _add(self, node: Node, sources: list[int]) -> list[int]:
        self.edges.update(dict.fromkeys((source, len(self.nodes)) for source in sources))
        self.nodes.append(node)
        return [len(self.nodes) - 1]


def _short(type_: ir.Type) -> str:
    if isinstance(type_, ir.TensorType):
        return f"{type_.dtype}[{', '.join(map(str, type_.shape))}]"
    if isinstance(type_, ir.TupleType):
        return f"({', '.join(map(_short, type_.fields))})"
    return str(type_)
