"""The kernels that a run of the model calls, each with its share of the time and its arguments."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, replace
from time import monotonic, perf_counter
from typing import Any

import numpy as np

from relay2py import driver, ir
from relay2py.base.nested import flatten
from relay2py.harness.arrays import arguments
from relay2py.harness.case import Case, Inputs, read_arrays
from relay2py.harness.instrument import Instrument, KernelCall
from relay2py.harness.labels import find_entry
from relay2py.runtime import program_of
from relay2py.runtime.spec import KernelSpec
from relay2py.runtime.tensors import as_numpy

DEFAULT_EXTENT = (
    128  # For a `?` in an input that is not given. On the first axis, a batch, it is 1.
)
RUNS = 5
PROFILE_SHARE = 0.05  # Of the time that is left. One run is always made.


@dataclass(frozen=True)
class Workload:
    name: str
    spec: KernelSpec
    share: float
    extents: tuple[int, ...]
    inputs: list[np.ndarray]
    outputs: list[np.ndarray]
    weights: list[int]  # Positions among the inputs.
    model_bytes: int  # Of all weights: what passes through the cache between two uses of one.


def case_for(checked: driver.Checked, inputs: Inputs, entry: str) -> Case:
    """Inputs that are not given are random."""
    if not isinstance(inputs, list | tuple):
        module, name = find_entry(checked.module, entry)
        function = module.functions[name]
        params = tuple(ir.Var(param.name, _sized(param.type)) for param in function.params)
        rng = np.random.default_rng(checked.options.seed)
        inputs = arguments(replace(function, params=params), read_arrays(inputs), rng)
    return Case.of(checked, inputs, entry)


def _sized(type_: Any) -> Any:
    if isinstance(type_, ir.TupleType):
        return replace(type_, fields=tuple([_sized(field) for field in type_.fields]))
    if not isinstance(type_, ir.TensorType):
        return type_
    defaults = [1, *[DEFAULT_EXTENT] * type_.rank]
    shape = [dim if isinstance(dim, int) else ours for dim, ours in zip(type_.shape, defaults)]
    return replace(type_, shape=tuple(shape))


def find_workloads(case: Case, deadline: float) -> list[Workload]:
    """The slowest first. A symbolic kernel comes with the extents at which it took longest."""
    module = driver.build(case.checked)[0]
    program = program_of(module)
    case.run(built=module)
    stop = monotonic() + (deadline - monotonic()) * PROFILE_SHARE
    runs: list[dict[tuple[str, tuple[int, ...]], float]] = []
    watcher = _Watcher()
    while not runs or (len(runs) < RUNS and monotonic() < stop):
        watcher.seconds = defaultdict(float)
        case.run(watcher, built=module)
        runs.append(watcher.seconds)
    seconds = {key: min(run[key] for run in runs) for key in watcher.calls}
    total, shares = sum(seconds.values()) or 1.0, defaultdict[str, float](float)
    for (registered, _), spent in seconds.items():
        shares[registered] += spent / total
    heaviest = {key[0]: key for key in sorted(seconds, key=seconds.__getitem__)}
    model_bytes = sum(as_numpy(weight).nbytes for weight in program.weights.values())

    def workload(registered: str) -> Workload:
        call, result = watcher.calls[heaviest[registered]]
        inputs = [arg for arg in flatten(call.args) if not isinstance(arg, int)]
        return Workload(
            name=call.name,
            spec=program.kernels[registered].spec,
            share=shares[registered],
            extents=heaviest[registered][1],
            inputs=[as_numpy(tensor) for tensor in inputs],
            outputs=[as_numpy(tensor) for tensor in flatten(result)],
            weights=[
                i for i, t in enumerate(inputs) if t.data_ptr() in program.constants.addresses
            ],
            model_bytes=model_bytes,
        )

    return sorted(map(workload, shares), key=lambda found: -found.share)


class _Watcher(Instrument):
    def __init__(self) -> None:
        self.calls: dict[tuple[str, tuple[int, ...]], tuple[KernelCall, Any]] = {}
        self.seconds: dict[tuple[str, tuple[int, ...]], float] = defaultdict(float)
        self._start = 0.0

    def before(self, call: KernelCall) -> None:
        self._start = perf_counter()

    def after(self, call: KernelCall, result: Any) -> None:
        seconds = perf_counter() - self._start
        key = call.registered, tuple(arg for arg in call.args if isinstance(arg, int))
        self.seconds[key] += seconds
        self.calls.setdefault(key, (call, result))
