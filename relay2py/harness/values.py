"""Running a program for its intermediate values."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import numpy as np

from relay2py import driver, ir
from relay2py.harness.arrays import array_of, named_results, named_tensors
from relay2py.harness.case import Case, Inputs
from relay2py.harness.instrument import Instrument
from relay2py.harness.keep import keeping, plain_values, with_region_ports
from relay2py.harness.labels import Names


def saved_values(
    source: Any,
    inputs: Inputs,
    save: str | Iterable[str] | None = None,
    params: driver.Params = None,
    *,
    regions: bool = False,
    entry: str = "main",
    **options: Any,
) -> dict[str, np.ndarray]:
    """Run a program once: its results as `out0`..., and the values named in `save`, or all.

    `inputs` is a mapping by parameter name, a sequence or a file. A value that is computed several
    times comes as `%7#0`, `%7#1`... `regions` adds each `Compiler` region's inputs and outputs.
    """
    names = [save] if isinstance(save, str) else list(save or ())
    case = Case.read(source, inputs, params, entry, **options)
    return run_saving(case, names, everything=save is None and not regions, regions=regions)


def run_saving(
    case: Case, names: Iterable[str] = (), *, everything: bool = False, regions: bool = False
) -> dict[str, np.ndarray]:
    module, known = case.module, Names(case.module)
    asked = {key: var for name in names for key, var in known.require(name).items()}
    wanted = {b.origin.label: b.var for b in plain_values(module)} if everything else {}
    if regions:
        module, ports = with_region_ports(module)
        if not ports:
            raise ir.RelayError("the program has no function marked `Compiler`", code="argument")
        wanted.update(ports)
    points = defaultdict(list)
    for key, var in {**wanted, **asked}.items():
        points[var].append(key)

    collector = _Collector()
    result = case.with_module(keeping(module, points)).run(collector)
    for key in asked:
        if key not in collector.times:
            ir.warn(f"{key} is no tensor that this run computed", kind="note")
    arrays = {key: array_of(tensor) for key, tensor in named_results(result).items()}
    for key, times in collector.times.items():
        for time, fields in enumerate(times):
            stem = key if len(times) == 1 else f"{key}#{time}"
            arrays.update({stem + path: array for path, array in fields.items()})
    return arrays


class _Collector(Instrument):
    def __init__(self) -> None:
        self.times: dict[str, list[dict[str, np.ndarray]]] = defaultdict(list)

    def kept(self, key: str, value: Any) -> None:
        # Copies, as the value may be the caller's input or one of the module's weights.
        fields = named_tensors(key, value).items()
        self.times[key].append({name[len(key) :]: array_of(t).copy() for name, t in fields})
