"""Device code as functions that check their arguments and launch it."""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import lru_cache, partial
from typing import Any, NamedTuple

import tvm_ffi

from relay2py.base.errors import RelayError
from relay2py.runtime.cuda import memory, recordings, residents, streams, tensors
from relay2py.runtime.cuda.driver import the_gpu
from relay2py.runtime.cuda.plans import DeviceCode, Image, Routine, evaluate
from relay2py.runtime.cuda.tensors import Anywhere, CudaTensor
from relay2py.runtime.registry import Loaded
from relay2py.runtime.spec import FAULT_PREFIX, ArrayType, Compiled

REMEMBERED_SHAPES = 256
MAX_BLOCKS = 2**31 - 1


def parameters(values: Sequence[int]) -> ctypes.Array[ctypes.c_int64]:
    """As the driver takes a kernel's arguments: a pointer to each value. The values follow."""
    count = len(values)
    array = (ctypes.c_int64 * (2 * count))()
    first = ctypes.addressof(array) + 8 * count
    array[:] = [*range(first, first + 8 * count, 8), *values]
    return array


class _Sized(NamedTuple):
    """A routine once its symbols have values."""

    types: list[ArrayType]
    scratch: list[int]
    launches: list[tuple[int, int, int, tuple[int, ...]]]  # Function, blocks, threads, slots.


class Launcher:
    """It takes integer symbols, then inputs, then outputs. A tensor that is on the host or is
    not aligned goes through a copy."""

    def __init__(self, module: int, routine: Routine) -> None:
        self._routine = routine
        names = [launch.function.encode() for launch in routine.launches]
        with the_gpu() as gpu:
            self._functions = [gpu.create("cuModuleGetFunction", module, name) for name in names]
        self._sized = lru_cache(REMEMBERED_SHAPES)(self._size)

    def _size(self, symbols: tuple[int, ...]) -> _Sized:
        routine = self._routine
        types = [(tuple([evaluate(e, symbols) for e in shape]), d) for d, shape in routine.tensors]
        launches = [
            (function, blocks, launch.threads, launch.slots)
            for function, launch in zip(self._functions, routine.launches)
            if (blocks := evaluate(launch.blocks, symbols)) > 0
        ]
        scratch = [max(evaluate(size, symbols), 0) for size in routine.scratch]
        too_many = any(blocks > MAX_BLOCKS for _, blocks, _, _ in launches)
        if too_many or any(size >= tensors.MAX_BYTES for size in scratch):
            raise MemoryError("the kernel is too large for a GPU")
        return _Sized(types, scratch, launches)

    def __call__(self, *args: Any) -> None:
        routine, stream = self._routine, streams.current()
        symbols, given = args[: routine.symbols], args[routine.symbols :]
        if len(given) != len(routine.tensors):
            expected = routine.symbols + len(routine.tensors)
            raise TypeError(f"mismatched arguments: the kernel takes {expected}, not {len(args)}")
        sized, inputs = self._sized(symbols), len(given) - routine.outputs
        placed = [
            _placed(t, type_, i, inputs) for i, (t, type_) in enumerate(zip(given, sized.types))
        ]
        scratch = [memory.Block(size, stream) for size in sized.scratch]
        addresses = [tensor.data_ptr() for tensor in placed] + [block.address for block in scratch]
        flags = memory.Flags() if routine.faults else None
        addresses += [flags.address] if flags else []

        if (recording := recordings.active.get()) is not None:
            recording.kept += [t for t in placed if t.data_ptr() not in recording.buffers]
            recording.buffers.update({flags.address: recording.flags} if flags else {})
        with the_gpu() as gpu:
            for function, blocks, threads, slots in sized.launches:
                pointers = [addresses[slot] for slot in slots]
                values = parameters([*symbols, *pointers])
                sizes = blocks, 1, 1, threads, 1, 1
                gpu.call("cuLaunchKernel", function, *sizes, 0, stream, values, None)
                if recording is not None:
                    recording.launched(function, blocks, threads, symbols, pointers)

        if flags and (position := flags.first_raised(stream)) is not None:
            raise ValueError(FAULT_PREFIX + routine.faults[position])
        for written, output in zip(placed[inputs:], given[inputs:]):
            if written is not output:
                tensors.transfer(written, output, stream)


def _placed(tensor: Anywhere, type_: ArrayType, position: int, inputs: int) -> CudaTensor:
    """A tensor on the GPU, aligned, that stands for an argument."""
    is_ours = isinstance(tensor, CudaTensor)
    is_compact = is_ours or (isinstance(tensor, tvm_ffi.Tensor) and tensor.is_contiguous())
    if not is_compact or (tensor.shape, tensor.dtype) != type_:
        shape, dtype = type_
        raise ValueError(f"mismatched tensor {position}: it must be a compact {dtype}{list(shape)}")
    if isinstance(tensor, CudaTensor) and tensor.data_ptr() % tensors.ALIGNMENT == 0:
        return tensor
    if position >= inputs:
        return tensors.empty(*type_)
    return tensors.copy(tensor) if is_ours else residents.unrecorded_copy(tensor)


def best_image(images: Sequence[Image], architecture: int) -> Image:
    if not (usable := [image for image in images if image.runs_on(architecture)]):
        oldest = min(image.architecture for image in images)
        message = (
            f"these kernels need a GPU of sm_{oldest} or later, and this one is sm_{architecture}"
        )
        raise RelayError(message, code="target", hint='use the target "cuda"')
    return max(usable, key=lambda image: (not image.is_ptx, image.architecture))


@dataclass(frozen=True)
class LoadedOnGpu(Loaded):
    call: Callable[..., None] = field(kw_only=True)

    def callable(self) -> Callable[..., None]:
        return self.call


def load(compiled: Compiled) -> Loaded:
    """Device code is never unloaded."""
    code = DeviceCode.from_bytes(compiled.code)
    with the_gpu() as gpu:
        module = gpu.create("cuModuleLoadData", best_image(code.images, gpu.architecture).data)
    launcher = Launcher(module, code.run)

    def packed_func(*args: Any) -> None:
        launcher(*[tensors.wrapped(a) if isinstance(a, tvm_ffi.Tensor) else a for a in args])

    packers = {
        position: partial(_pack, Launcher(module, routine), compiled.packed[position])
        for position, routine in code.packers.items()
    }
    # A module calls the launcher itself. The PackedFunc would only convert each tensor twice.
    return LoadedOnGpu(tvm_ffi.convert(packed_func), dict(packers), call=launcher)


def _pack(packer: Launcher, type_: ArrayType, weight: Anywhere) -> CudaTensor:
    packed = tensors.empty(*type_)
    packer(tensors.wrapped(weight), packed)
    return packed
