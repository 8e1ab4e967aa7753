"""What a pattern is matched against, and what a match holds. The patterns are in `patterns.py`.

A graph that is `canonical` shows each value in one form, without changing the program: a call that
does nothing, such as a cast to its own dtype, is looked through, and an operator also answers to
the name of its synonym.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any, Protocol

from relay2py.ir import nodes as n
from relay2py.ir import walk
from relay2py.ir.dims import Dim
from relay2py.ir.types import TensorType

MAX_NOOPS = 8  # Looked through in a row, so that a long chain of them takes linear time.


class Operator(Protocol):
    """What matching reads from an entry of the operator table."""

    @property
    def name(self) -> str: ...
    @property
    def commutative(self) -> bool: ...
    @property
    def synonym_of(self) -> str: ...
    @property
    def noop_if_same_type(self) -> bool: ...
    def with_defaults(self, attrs: n.Attrs) -> dict[str, Any]: ...


class Graph(Protocol):
    """The definitions and uses of a function's values."""

    @property
    def operators(self) -> Mapping[str, Operator]: ...
    @property
    def canonical(self) -> bool: ...

    def definition(self, atom: n.Atom) -> n.Value | None:
        """The value that is bound to `atom`, if a pattern may look into it."""

    def uses(self, atom: n.Atom) -> int:
        """How many bindings and block results read `atom`."""


class BlockGraph:
    """The graph of a finished block, with the blocks nested in it."""

    def __init__(
        self, block: n.Block, operators: Mapping[str, Operator], *, canonical: bool = False
    ) -> None:
        self.operators, self.canonical = operators, canonical
        self._values: dict[n.Atom, n.Value] = {b.var: b.value for b in walk.all_bindings(block)}
        self._uses = walk.reader_counts(block)

    def definition(self, atom: n.Atom) -> n.Value | None:
        return self._values.get(atom)

    def uses(self, atom: n.Atom) -> int:
        return self._uses[atom]


class Capture:
    """A key under which a match records an atom. Every pattern is one."""


class Match:
    """The atom that each pattern met. It is immutable, so backtracking undoes nothing."""

    __slots__ = ("_atoms", "_links", "graph", "interior", "root")

    def __init__(
        self,
        graph: Graph,
        root: n.Atom,
        atoms: Mapping[Capture, n.Atom] | None = None,
        links: Mapping[Capture, tuple[Match, ...]] | None = None,
        interior: tuple[n.Atom, ...] = (),
    ) -> None:
        self.graph, self.root = graph, root
        self._atoms, self._links = atoms or {}, links or {}
        # The values that the patterns looked into, inputs before their readers, without the root.
        self.interior = interior

    def __contains__(self, key: Capture) -> bool:
        """Whether a pattern took part. One in an alternative that was not taken did not."""
        return key in self._atoms

    def __getitem__(self, key: Capture | n.Atom) -> n.Atom:
        """The atom that a pattern met. Here and below, an atom stands for itself."""
        return self._atoms[key] if isinstance(key, Capture) else key

    def call(self, key: Capture | n.Atom) -> n.Call:
        value = self.graph.definition(self.path(self[key])[0])
        assert isinstance(value, n.Call), "the pattern did not match a call"
        return value

    def attrs(self, key: Capture | n.Atom) -> dict[str, Any]:
        """A call's attributes, with the defaults."""
        call = self.call(key)
        return self.graph.operators[call.op].with_defaults(call.attrs)

    def constant(self, key: Capture | n.Atom) -> n.Constant:
        source = self.path(self[key])[0]
        assert isinstance(source, n.Constant), "the pattern did not match a constant"
        return source

    def type(self, key: Capture | n.Atom) -> TensorType:
        type_ = self[key].type
        assert isinstance(type_, TensorType), "the pattern did not match a tensor"
        return type_

    def shape(self, key: Capture | n.Atom) -> tuple[Dim, ...]:
        return self.type(key).shape

    def links(self, chain: Capture) -> tuple[Match, ...]:
        """The match of each link of a chain, from its source on."""
        return self._links[chain]

    def is_private(self) -> bool:
        """Whether the interior values have no readers but each other and the root."""
        values = [self.graph.definition(atom) for atom in (*self.interior, self.root)]
        reads = Counter([atom for value in values if value for atom in set(walk.operands(value))])
        return all(self.graph.uses(atom) == reads[atom] for atom in self.interior)

    def path(self, atom: n.Atom) -> list[n.Atom]:
        """The value that `atom` is in canonical form, and then each no-op from there to `atom`."""
        graph, path = self.graph, [atom]
        while graph.canonical and atom is not self.root and len(path) <= MAX_NOOPS:
            value = graph.definition(atom)
            if not (type(value) is n.Call and graph.operators[value.op].noop_if_same_type):
                break
            if value.args[0].type != atom.type:
                break
            path.insert(0, atom := value.args[0])
        return path

    def is_same(self, a: n.Atom, b: n.Atom) -> bool:
        if isinstance(a, n.Tuple) and isinstance(b, n.Tuple):
            return len(a.fields) == len(b.fields) and all(map(self.is_same, a.fields, b.fields))
        return self.path(a)[0] is self.path(b)[0]

    # For patterns to build a match with.

    def fresh(self) -> Match:
        """A match at the same root, with nothing captured."""
        return Match(self.graph, self.root)

    def capturing(self, key: Capture, atom: n.Atom) -> Match:
        return Match(self.graph, self.root, {**self._atoms, key: atom}, self._links, self.interior)

    def linking(self, chain: Capture, links: tuple[Match, ...]) -> Match:
        linked = Match(
            self.graph, self.root, self._atoms, {**self._links, chain: links}, self.interior
        )
        return linked.covering([atom for link in links for atom in link.interior])

    def covering(self, atoms: Iterable[n.Atom]) -> Match:
        interior = dict.fromkeys([*self.interior, *atoms])
        interior.pop(self.root, None)
        return Match(self.graph, self.root, self._atoms, self._links, tuple(interior))
