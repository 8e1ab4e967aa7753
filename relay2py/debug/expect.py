"""Comparing a run at -O0 with the tensors that a user brings from elsewhere."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from relay2py import ir
from relay2py.base.nested import flatten
from relay2py.debug.errors import Difference, difference, tolerance_of
from relay2py.debug.trace import Trace
from relay2py.harness.arrays import array_of, named_results, named_tensors, rebuilt
from relay2py.harness.case import Case
from relay2py.harness.instrument import Instrument, conformed
from relay2py.harness.keep import keeping, with_region_ports
from relay2py.harness.labels import Names


@dataclass(frozen=True)
class Row:
    key: str  # As the user has it.
    origin: ir.Origin
    difference: Difference
    tensor: Any  # Ours.
    theirs: np.ndarray


class Expectation(Instrument):
    """With `restart`, the run goes on from the user's tensor wherever there is one."""

    def __init__(
        self, case: Case, given: Mapping[str, Any], *, restart: bool, tolerance: float | None
    ) -> None:
        self.rows: list[Row] = []  # In the order of the run.
        self._given = {key: np.asarray(array) for key, array in given.items()}
        self._restart, self._tolerance = restart, tolerance
        self._times: Counter[str] = Counter()
        self._origins: dict[str, ir.Origin] = {}
        names, (module, ports) = Names(case.module), with_region_ports(case.module)
        points = defaultdict(list)
        for key in self._given:
            for stem in _stems(key):
                found = {stem: ports[stem]} if stem in ports else names.find(stem)
                if stem in found and stem not in self._origins:
                    points[found[stem]].append(stem)
                    self._origins[stem] = names.origins.get(found[stem], found[stem].origin)
                if stem in found:
                    break
        self.trace = Trace(case.with_module(keeping(module, points, replaceable=restart)), self)
        for key, tensor in named_results(self.trace.result).items():
            if key in self._given:
                self._compare(key, ir.Origin(label=key), tensor)
        self._report_unused()

    def kept(self, key: str, value: Any) -> None:
        if key not in self._origins:
            return
        cell, value = (value, value.value) if self._restart else (None, value)
        time = self._times[key]
        self._times[key] += 1
        theirs = {}
        for path, tensor in named_tensors("", value).items():
            spellings = [f"{key}#{time}{path}", *[key + path] * (time == 0)]
            if name := next((name for name in spellings if name in self._given), None):
                theirs[id(tensor)] = self._compare(name, self._origins[key], tensor)
        if cell is not None:
            cell.value = rebuilt(value, (_taken(theirs.get(id(t)), t) for t in flatten(value)))

    def _compare(self, key: str, origin: ir.Origin, tensor: Any) -> np.ndarray:
        ours, theirs = array_of(tensor), self._given[key]
        if theirs.dtype.kind not in "fiub" and theirs.dtype.name not in ir.FLOATS:
            raise ir.RelayError(f"the expected {key} holds no numbers", code="argument")
        if theirs.ndim <= 1 and theirs.size == ours.size:  # As a device dumps it.
            theirs = theirs.reshape(ours.shape)
        tolerance = self._tolerance
        if tolerance is None:
            tolerance = tolerance_of(ours.dtype.name, theirs.dtype.name)
        self.rows.append(Row(key, origin, difference(theirs, ours, tolerance), tensor, theirs))
        return theirs

    def _report_unused(self) -> None:
        compared = {row.key for row in self.rows}
        unused = [key for key in self._given if key not in compared]
        listed = ", ".join(unused[:8]) + ", ..." * (len(unused) > 8)
        if not self.rows:
            message = f"none of the expected tensors ({listed}) is a value of this run"
            hint = "keys are such as %7, %7#0 (its first time), out0 and REGION.out0"
            raise ir.RelayError(message, code="argument", hint=hint)
        if unused:
            ir.warn(f"this run has no value for the expected {listed}", kind="note")


def _stems(key: str) -> Iterator[str]:
    """`%7#2.0` may be a name, or a field of `%7#2`, or of `%7` on its third time."""
    yield key
    while (shorter := re.sub(r"(\.(\d+|tag|value)|#\d+)$", "", key)) != key:
        yield (key := shorter)


def _taken(theirs: np.ndarray | None, ours: Any) -> Any:
    if theirs is None or theirs.shape != tuple(ours.shape):
        return ours
    return conformed(theirs.astype(array_of(ours).dtype), ours, "the expected tensor")
