"""The table of converters.

A converter is `f(node, *inputs, **attributes)`. An input that the node leaves out is None. The
attributes that it names arrive with the defaults of the model's opset, and one that it does not
name is refused. It returns a value, or a tuple with one for each output. A converter that returns
None leaves the node to the function body that ONNX gives for its operator.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TypeAlias, TypeVar

from relay2py.readers.onnx.writer import Tensor, Writer, need

Value: TypeAlias = Tensor | list[Tensor] | None  # A tensor, a sequence, or an empty optional.
Rule = TypeVar("Rule", bound=Callable[..., object])

MICROSOFT = "com.microsoft"
NEWEST_OPSET = 29  # A later version of an operator may mean something else.


@dataclass(frozen=True)
class Node:
    w: Writer
    op: str
    version: int  # The opset that last changed the operator.
    outputs: Sequence[str]

    def wants(self, position: int) -> bool:
        """Whether the node names this output."""
        return position < len(self.outputs) and bool(self.outputs[position])


@dataclass(frozen=True)
class Subgraph:
    """A graph attribute. Calling it writes its nodes, and gives its outputs."""

    write: Callable[[Sequence[Value]], list[Value]]
    inputs: Sequence[str]

    def __call__(self, *inputs: Tensor) -> list[Tensor]:
        results = self.write(inputs)
        found = [result for result in results if isinstance(result, Tensor)]
        need(len(found) == len(results), "only tensors can leave a branch or the body of a loop")
        return found


@dataclass(frozen=True)
class Converter:
    rule: Callable[..., object]
    limits: str  # For docs/onnx.md.

    @cached_property
    def signature(self) -> inspect.Signature:
        return inspect.signature(self.rule)

    @cached_property
    def attributes(self) -> frozenset[str]:
        every = self.signature.parameters.values()
        return frozenset(p.name for p in every if p.kind is p.KEYWORD_ONLY)

    def needs(self, position: int) -> bool:
        """Whether this input must be there, as its annotation has no place for None."""
        _, *inputs = (p for p in self.signature.parameters.values() if p.kind is not p.KEYWORD_ONLY)
        return bool(inputs) and inputs[min(position, len(inputs) - 1)].annotation == "Tensor"


CONVERTERS: dict[tuple[str, str], Converter] = {}  # By domain and operator.


def converts(*ops: str, domain: str = "", limits: str = "") -> Callable[[Rule], Rule]:
    def add(rule: Rule) -> Rule:
        for op in ops:
            assert (domain, op) not in CONVERTERS, f"{op} has two converters"
            CONVERTERS[domain, op] = Converter(rule, limits)
        return rule

    return add


def one_of(name: str, value: object, *allowed: object) -> None:
    need(value in allowed, f"{name} must be one of {', '.join(map(str, allowed))}, not {value}")
