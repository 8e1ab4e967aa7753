"""One way to build a kernel, and whether it computes what the untuned kernel does."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import ml_dtypes
import numpy as np

from relay2py import ir
from relay2py.kernels.compiler import assemble, lower_kernel
from relay2py.kernels.lower import Lowered
from relay2py.runtime import registry
from relay2py.runtime.cpu import Cpu
from relay2py.runtime.jit import kernels
from relay2py.runtime.jit.records import UNTUNED, Tuning
from relay2py.runtime.tensors import Tensor, as_numpy, copy_of_array
from relay2py.tune.workloads import Workload

# As shares of the largest result. Winograd's own error is about 1e-5.
TOLERANCES = {"float64": 1e-12, "float32": 5e-5}
NARROW_FLOAT_STEPS = 2
_UNWRITTEN = 0x55  # Outputs start as this byte, so that an element that is skipped shows.


class Candidate:
    def __init__(self, workload: Workload, kernel: ir.Function, cpu: Cpu, tuning: Tuning) -> None:
        self.workload, self.cpu, self.tuning = workload, cpu, tuning
        self._kernel = kernel
        cached = kernels.cached(workload.spec, cpu, tuning) if tuning == UNTUNED else None
        self.compiled = cached or assemble(workload.spec.name, kernel, self.lowered, cpu)
        loaded = registry.load(self.compiled)
        self.run, self._packers = loaded.callable(), loaded.packers

    @cached_property
    def lowered(self) -> Lowered:
        return lower_kernel(self._kernel, self.workload.spec.mode, self.cpu, self.tuning)

    def tensors(self, inputs: Sequence[np.ndarray]) -> list[Tensor]:
        """The kernel's inputs, with weights packed, and then room for its outputs."""
        tensors = [copy_of_array(array) for array in (*inputs, *self.workload.outputs)]
        for position, packer in self._packers.items():
            tensors[position] = packer(tensors[position])
        return tensors

    def results(self, inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
        tensors = self.tensors(inputs)
        outputs = [as_numpy(tensor) for tensor in tensors[len(inputs) :]]
        for output in outputs:
            output.reshape(-1).view("uint8")[:] = _UNWRITTEN
        self.run(*self.workload.extents, *tensors)
        return outputs


class Reference:
    """The untuned kernel's results on the model's own values, and on seeded ones."""

    def __init__(self, untuned: Candidate, seed: int, *, with_nans: bool) -> None:
        own, rng = untuned.workload.inputs, np.random.default_rng(seed)
        self.inputs = [own, [_seeded(array, rng) for array in own]]
        if with_nans:
            # One input at a time, so that one's NaN does not hide what became of another's.
            self.inputs += [
                [_with_specials(a, rng) if i == chosen else a for i, a in enumerate(own)]
                for chosen in range(len(own))
            ]
        self.expected = [untuned.results(inputs) for inputs in self.inputs]

    def agrees(self, candidate: Candidate) -> bool:
        return all(
            is_close(actual, wanted)
            for inputs, expected in zip(self.inputs, self.expected)
            for actual, wanted in zip(candidate.results(inputs), expected, strict=True)
        )


def _is_float(array: np.ndarray) -> bool:
    return array.dtype.kind not in "iub"


def _seeded(array: np.ndarray, rng: np.random.Generator) -> Any:
    """Scalars and integers keep their values, since those are scales, indices and zero points."""
    if not _is_float(array) or array.size <= 1:
        return array
    return rng.standard_normal(array.shape, "float32").astype(array.dtype)


def _with_specials(array: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    changed = array.copy()
    if _is_float(array) and array.size:
        changed.flat[rng.integers(array.size, size=4)] = [np.inf, -np.inf, np.nan, np.nan]
    return changed


def is_close(actual: np.ndarray, expected: np.ndarray) -> bool:
    if not _is_float(expected):
        return np.array_equal(actual, expected)
    steps = NARROW_FLOAT_STEPS * float(ml_dtypes.finfo(expected.dtype).eps)
    tolerance = TOLERANCES.get(expected.dtype.name, steps)
    actual, expected = actual.astype("float64"), expected.astype("float64")
    largest = np.abs(expected[np.isfinite(expected)]).max(initial=0)
    return np.allclose(actual, expected, rtol=0, atol=tolerance * largest, equal_nan=True)
