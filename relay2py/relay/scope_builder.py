"""Writing nested `let` and `if` as a sequence of statements."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from relay2py import ir
from relay2py.relay.errors import here
from relay2py.relay.expr import Expr, ExprLike, If, Let, Var, as_expr, var
from relay2py.relay.ty import TypeLike


@dataclass
class _Scope:
    lets: list[tuple[Var, Expr]] = field(default_factory=list)
    result: Expr | None = None
    open_if: tuple[Expr, Expr] | None = None  # A condition and a branch that await their else.

    def close(self) -> Expr:
        if self.result is None:
            raise _misuse("if_scope has no else_scope" if self.open_if else "a scope has no ret")
        body = self.result
        for variable, value in reversed(self.lets):
            body = Let(variable, value, body)
        return body


def _misuse(message: str) -> ir.RelayError:
    return ir.RelayError(f"ScopeBuilder: {message}", here(), code="scope")


class ScopeBuilder:
    def __init__(self) -> None:
        self._scopes = [_Scope()]

    def let(self, variable: Var | str | tuple[str, TypeLike], value: ExprLike) -> Var:
        """Bind a variable, a new one of this name, or a new one of this name and type."""
        if not isinstance(variable, Var):
            variable = var(variable) if isinstance(variable, str) else var(*variable)
        self._scopes[-1].lets.append((variable, as_expr(value)))
        return variable

    def ret(self, value: ExprLike) -> None:
        scope = self._scopes[-1]
        if scope.result is not None or scope.open_if:
            raise _misuse("this scope already has its result")
        scope.result = as_expr(value)

    @contextmanager
    def if_scope(self, cond: ExprLike) -> Iterator[None]:
        self._scopes.append(_Scope())
        yield
        branch = self._scopes.pop().close()
        if self._scopes[-1].open_if:
            raise _misuse("if_scope has no else_scope")
        self._scopes[-1].open_if = as_expr(cond), branch

    @contextmanager
    def else_scope(self) -> Iterator[None]:
        opened, self._scopes[-1].open_if = self._scopes[-1].open_if, None
        if opened is None:
            raise _misuse("else_scope must follow an if_scope")
        self._scopes.append(_Scope())
        yield
        branch = self._scopes.pop().close()
        self.ret(If(*opened, branch))

    def get(self) -> Expr:
        if len(self._scopes) > 1:
            raise _misuse("get is called inside a branch")
        return self._scopes[0].close()
