"""The one pass that scripts run for its results: type inference."""

from __future__ import annotations

from typing import Any

from relay2py.relay.errors import not_offered
from relay2py.relay.expr import as_expr
from relay2py.relay.module import IRModule, as_module


class InferType:
    def __call__(self, mod: Any) -> IRModule:
        return as_module(mod).inferred()


def InferTypeLocal(expr: Any) -> Any:
    return as_expr(expr).checked_type


def __getattr__(name: str) -> Any:
    hint = "relay2py.compile runs the passes itself; choose among them with opt_level"
    raise not_offered("relay.transform", name, hint=hint)
