"""The invariants of the IR that need no operator table."""

from __future__ import annotations

from relay2py.base.errors import RelayError
from relay2py.ir import nodes as n
from relay2py.ir import walk


def verify_scopes(module: n.Definitions) -> None:
    """No global function uses a variable that it does not bind."""
    for name, function in module.functions.items():
        for var in walk.used_vars(function):
            raise RelayError(f"@{name} uses %{var.name} out of scope", code="internal")
