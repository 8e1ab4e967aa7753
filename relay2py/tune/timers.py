"""Timing candidates: in this process, or through a MetaSchedule runner."""

from __future__ import annotations

import itertools
import math
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any, TypeAlias

from tvm import IRModule, tirx
from tvm.s_tir import meta_schedule as ms

from relay2py.kernels import codegen
from relay2py.runtime.tensors import as_numpy, copy_of_array
from relay2py.tune.candidates import Candidate

# Given positions among the candidates, it times them in that order, in seconds for one call.
Measure: TypeAlias = Callable[[Sequence[int]], list[float]]
Timer: TypeAlias = Callable[[Sequence[Candidate]], AbstractContextManager[Measure]]

SAMPLE_SECONDS = 0.004
ROTATED_BYTES = 64 << 20  # More than the last-level cache that a core sees on most machines.
MAX_COPIES = 1024
POLL_SECONDS = 0.005


class OutOfTime(Exception):
    """The budget ended in the middle of a trial."""


class RunFailed(Exception):
    def __init__(self, position: int, message: str) -> None:
        super().__init__(message)
        self.position = position


@contextmanager
def local_timer(candidates: Sequence[Candidate]) -> Iterator[Measure]:
    calls = [(each.run, itertools.cycle(rotation(each))) for each in candidates]
    yield lambda order: [_sample(*calls[position]) for position in order]


def rotation(candidate: Candidate) -> list[list[Any]]:
    """Lists of arguments that differ in their copy of the weights.

    In a model, all other weights pass through the cache between two uses of one. Timing one copy
    again and again would favour schedules that do not hide the wait for memory.
    """
    workload = candidate.workload
    tensors = candidate.tensors(workload.inputs)
    weights = {position: as_numpy(tensors[position]) for position in workload.weights}
    size = sum(weight.nbytes for weight in weights.values())
    copies = min(min(workload.model_bytes, ROTATED_BYTES) // size, MAX_COPIES) if size else 1
    others = [
        [copy_of_array(weights[i]) if i in weights else tensor for i, tensor in enumerate(tensors)]
        for _ in range(copies - 1)
    ]
    return [[*workload.extents, *each] for each in (tensors, *others)]


def _sample(run: Any, arguments: Iterator[list[Any]]) -> float:
    run(*next(arguments))  # Wakes the threads, and brings the code and the activations back.
    calls, start = 0, time.perf_counter()
    while (seconds := time.perf_counter() - start) < SAMPLE_SECONDS or not calls:
        run(*next(arguments))
        calls += 1
    return seconds / calls


def runner_timer(runner: Any, deadline: float) -> Timer:
    @contextmanager
    def timer(candidates: Sequence[Candidate]) -> Iterator[Measure]:
        with tempfile.TemporaryDirectory(prefix="relay2py-tune-") as folder:
            inputs = [
                _runner_input(candidate, Path(folder, f"kernel{position}.o"))
                for position, candidate in enumerate(candidates)
            ]

            def measure(order: Sequence[int]) -> list[float]:
                futures = runner.run([inputs[position] for position in order])
                while not all(future.done() for future in futures):
                    if time.monotonic() > deadline:
                        raise OutOfTime
                    time.sleep(POLL_SECONDS)
                return [_seconds(f.result(), i) for f, i in zip(futures, order, strict=True)]

            yield measure

    return timer


def _runner_input(candidate: Candidate, path: Path) -> Any:
    """A runner calls `main`, and passes nothing but tensors, so symbols become constants."""
    function, workload = candidate.lowered.functions["run"], candidate.workload
    if workload.extents:
        extents = [tirx.IntImm("int64", extent) for extent in workload.extents]
        # A nest that is written once, and stands in two branches, declares its buffers twice.
        function = tirx.transform.ConvertSSA()(IRModule({"main": function}))["main"]
        function = function.specialize(dict(zip(function.params, extents)))
    path.write_bytes(codegen.object_code(codegen.build({"main": function}, candidate.cpu)))
    types = [(array.shape, array.dtype.name) for array in (*workload.inputs, *workload.outputs)]
    types = [candidate.compiled.packed.get(i, type_) for i, type_ in enumerate(types)]
    infos = [ms.arg_info.TensorInfo(dtype, list(shape)) for shape, dtype in types]
    return ms.runner.RunnerInput(str(path), "cpu", infos)


def _seconds(result: Any, position: int) -> float:
    if result.error_msg:
        raise RunFailed(position, str(result.error_msg).strip().splitlines()[-1])
    times = [float(seconds) for seconds in result.run_secs or ()]
    if not times or not all(0 < seconds < math.inf for seconds in times):
        raise RunFailed(position, f"it gave the times {times}")
    return statistics.median(times)
