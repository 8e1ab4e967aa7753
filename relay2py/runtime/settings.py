"""What a generated module says of itself when it makes its `Program`."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from relay2py.base.version import require_format
from relay2py.runtime.spec import PRECISIONS, Mode


@dataclass(frozen=True)
class Settings:
    format: int
    source: str  # The name of the file that it was converted from.
    mode: Mode
    recursive: bool  # Format 1 says this of a whole module that has any call.

    @staticmethod
    def of(keywords: dict[str, Any], what: str) -> Settings:
        require_format(keywords["format"], what)  # First: all else may have changed.
        precision = keywords.get("precision", PRECISIONS[0])
        mode = Mode(keywords["level"], keywords.get("target", ""), precision)
        source, recursive = keywords.get("source", ""), keywords.get("recursive", False)
        return Settings(keywords["format"], source, mode, recursive)
