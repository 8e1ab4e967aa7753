"""Where in a script an expression was built, and what to use in place of the names we lack."""

from __future__ import annotations

import linecache
import sys
from collections.abc import Iterable
from functools import cache

from relay2py import ir

_COMPILE = "relay2py.compile(mod, params) gives a module whose `main` you can call"
_WALK = "walk an expression with relay.analysis.post_order_visit, and rewrite it with relay.bind"
_ALTERNATIVES = {
    **dict.fromkeys(["build", "optimize", "vm", "backend", "build_config"], _COMPILE),
    **dict.fromkeys(["ExprFunctor", "ExprVisitor", "ExprMutator", "dataflow_pattern"], _WALK),
    "frontend": "relay2py.load reads a saved program; docs/inputs.md lists the formats",
    "quantize": "relay2py runs models that are already quantised: see relay.qnn.op",
    "requantize_config": "pass qnn_rounding and qnn_compute_dtype to relay2py.compile",
    "ShapeVar": "write relay.Any() for an extent that is not known",
}


class NotOffered(ir.RelayError, AttributeError):
    """A name that the builder lacks. It is an AttributeError too, so that `hasattr` works."""


def not_offered(owner: str, name: str, known: Iterable[str] = (), hint: str = "") -> NotOffered:
    if name.startswith("_"):  # Python's own probes, such as `__path__`.
        return NotOffered(f"{owner} has no attribute {name}")
    hint = _ALTERNATIVES.get(name) or hint or ir.nearest(name, known)
    return NotOffered(f"relay2py has no {owner}.{name}", here(), code="unknown-name", hint=hint)


def wrong(wanted: str, value: object) -> ir.RelayError:
    message = f"expected {wanted}, but got a {type(value).__name__}"
    return ir.RelayError(message, here(), code="argument")


def here(op: str = "") -> ir.Origin:
    """The line of the user's script that is calling the builder."""
    frame = sys._getframe(1)
    while frame.f_back and _is_ours(frame.f_globals):
        frame = frame.f_back
    return ir.Origin(_source(frame.f_code.co_filename), frame.f_lineno, op=op)


@cache
def _source(filename: str) -> ir.Source:
    return ir.Source(filename, "".join(linecache.getlines(filename)))


def _is_ours(namespace: dict[str, object]) -> bool:
    # ScopeBuilder's branches end inside contextlib.
    return namespace.get("__package__") == __package__ or namespace.get("__name__") == "contextlib"
