"""Importing the packages that only some features need."""

from __future__ import annotations

import importlib
from typing import Any

from relay2py.base.errors import RelayError


class MissingExtra(RelayError, ImportError):
    """Also an `ImportError`, so that `import relay2py.torch` can be guarded in the usual way."""


def missing_extra(name: str, message: str) -> MissingExtra:
    hint = f"install relay2py[{name}]: in a clone of it, run pip install '.[{name}]'"
    return MissingExtra(message, code="missing-extra", hint=hint)


def import_extra(name: str, purpose: str, *, extra: str = "") -> Any:
    """The package `name`, which relay2py's `extra` installs: by default, that of its name."""
    try:
        return importlib.import_module(name)
    except ImportError as error:
        message = f"{purpose} needs the package {name}: {error}"
        raise missing_extra(extra or name, message) from None
