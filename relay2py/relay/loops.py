"""A loop as a recursive function."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence

from relay2py.relay.expr import Expr, ExprLike, If, Let, Tuple, Var
from relay2py.relay.function import Function


def while_loop(
    cond: Callable[..., ExprLike],
    loop_vars: Sequence[Expr],
    loop_bodies: Callable[..., Iterable[ExprLike]],
) -> Let:
    """A function from the first values of `loop_vars` to the tuple of their last."""
    loop = Var("while_loop")
    state = [
        Var(v.name_hint, v.type_annotation) if isinstance(v, Var) else Var("state", v.checked_type)
        for v in loop_vars
    ]
    body = If(cond(*state), loop(*loop_bodies(*state)), Tuple(state))
    return Let(loop, Function(state, body), loop)
