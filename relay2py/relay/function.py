"""Functions as `tvm.relay` spelled them."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from relay2py.ir import graph
from relay2py.relay import ty
from relay2py.relay.errors import here
from relay2py.relay.expr import (
    Attributes,
    Expr,
    ExprLike,
    Var,
    handle,
    node_of,
    part,
    plain,
    var_node,
)


class Function(Expr, of=graph.Function):
    params, body = part("params"), part("body")
    ret_type = part("result", ty.annotation_handle)
    type_params = part("type_params", lambda names: [ty.TypeVar(name) for name in names])
    attrs = part("attrs", Attributes)

    def __init__(
        self,
        params: Iterable[Var],
        body: ExprLike,
        ret_type: ty.TypeLike | None = None,
        type_params: Iterable[ty.TypeVar] | None = None,
        attrs: Mapping[str, Any] | None = None,
    ) -> None:
        self.node = graph.Function(
            tuple(map(var_node, params)),
            node_of(body),
            ty.type_node(ret_type),
            ty.names(type_params),
            _plain_attrs(attrs or {}),
            origin=here(),
        )

    def with_attr(self, key: str | Mapping[str, Any], value: Any = None) -> Function:
        """A copy with one more attribute, or with all those of a mapping."""
        added = _plain_attrs({key: value} if isinstance(key, str) else key)
        return handle(replace(self.node, attrs={**self.node.attrs, **added}))

    def without_attr(self, key: str) -> Function:
        kept = {name: value for name, value in self.node.attrs.items() if name != key}
        return handle(replace(self.node, attrs=kept))


def _plain_attrs(attrs: Mapping[str, Any]) -> dict[str, Any]:
    return {name: plain(value) for name, value in attrs.items()}
