"""Positions in input files."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property


@dataclass(frozen=True, eq=False)
class Source:
    """An input file. `text` is empty where the input was not text."""

    name: str
    text: str = field(default="", repr=False)

    @cached_property
    def lines(self) -> list[str]:
        return self.text.split("\n")


@dataclass(frozen=True, slots=True)
class Place:
    source: Source | None = None
    line: int | None = None  # From 1.
    column: int = 0  # From 1; 0 where unknown.
    width: int = 1


UNPLACED = Place()
