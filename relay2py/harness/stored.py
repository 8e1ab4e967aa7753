"""A generated module, edited or not, with the inputs to run it on."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from relay2py import ir
from relay2py.base.pyfuncs import run_file
from relay2py.harness.arrays import arguments
from relay2py.runtime import manifest
from relay2py.runtime.annotations import TensorSpec, split
from relay2py.runtime.spec import KernelSpec


@dataclass(frozen=True)
class Stored:
    """A generated module that has only been read."""

    path: Path
    manifest: manifest.Manifest
    seed: int = 0


@dataclass(frozen=True)
class StoredCase:
    stored: Stored
    module: ModuleType
    entry: str  # In Python.
    args: tuple[Any, ...]

    @staticmethod
    def of(stored: Stored, arrays: Mapping[str, Any], entry: str, *, random: bool) -> StoredCase:
        """This imports the module. With `random`, inputs that are not given are drawn."""
        entries, entry = stored.manifest.entries, entry.removeprefix("@")
        if entry not in entries:
            hint = ir.nearest(entry, entries) or f"--entry takes {', '.join(list(entries)[:20])}"
            raise ir.RelayError(f"the module has no function @{entry}", code="argument", hint=hint)
        module = run_file(stored.path)
        function = getattr(module, entries[entry].name)
        params = tuple(map(ir.Var, function.names, map(_type_of, function.specs)))
        signature = ir.Function(params, ir.Block((), ir.Tuple(())))
        rng = np.random.default_rng(stored.seed) if random else None
        return StoredCase(
            stored, module, entries[entry].name, (*arguments(signature, arrays, rng),)
        )

    def run(self) -> Any:
        return getattr(self.module, self.entry)(*self.args)


@dataclass(frozen=True, eq=False)
class StoredSite:
    """A place where a generated module calls a wrapper, as its own table has it."""

    index: int
    name: str
    spec: KernelSpec | None  # None where an edit has put other code in its place.
    origins: list[ir.Origin]

    @property
    def registered(self) -> str:
        return self.spec.name if self.spec else ""


def stored_sites(found: manifest.Manifest) -> dict[tuple[str, int | None], StoredSite]:
    """Each, by the `name` and `ordinal` that an instrument is given."""
    source, counts = ir.Source(found.settings.source), Counter[str]()
    sites: dict[tuple[str, int | None], StoredSite] = {}
    for index, (name, *operators) in enumerate(found.origins):
        if wrapper := found.wrappers.get(name):
            origins = [ir.Origin(source, line, label=label, op=op) for label, op, line in operators]
            sites[name, counts[name]] = StoredSite(index, name, wrapper.kernel, origins)
            counts[name] += 1
    return sites


def _type_of(annotation: object) -> ir.Type:
    kind, parts = split(annotation)
    if kind is tuple:
        return ir.TupleType(tuple(map(_type_of, parts)))
    if isinstance(kind, TensorSpec):
        return ir.TensorType(tuple(ir.ANY if n is None else n for n in kind.shape), kind.dtype)
    return ir.DataType(getattr(kind, "__name__", "object"), ())


def needs_model(what: str, stored: Stored) -> ir.RelayError:
    message = f"{what} needs the Relay program, and {stored.path} is a generated module"
    hint = f"pass {stored.manifest.settings.source}, which it was converted from"
    return ir.RelayError(message, code="argument", hint=hint)
