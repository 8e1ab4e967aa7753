"""The one pass that scripts run for its results: type inference."""

from __future__ import annotations

from typing import NoReturn

from relay2py.relay.errors import not_offered
from relay2py.relay.expr import ExprLike, as_expr
from relay2py.relay.module import IRModule, ModuleLike, as_module
from relay2py.relay.ty import Type


class InferType:
    def __call__(self, mod: ModuleLike) -> IRModule:
        return as_module(mod).inferred()


def InferTypeLocal(expr: ExprLike) -> Type:
    return as_expr(expr).checked_type


def __getattr__(name: str) -> NoReturn:
    hint = "relay2py.compile runs the passes itself; choose among them with opt_level"
    raise not_offered("relay.transform", name, hint=hint)
