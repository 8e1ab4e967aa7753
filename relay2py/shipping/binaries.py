"""What a wheel holds for each CPU: kernels, and weights in the form that those want."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np

from relay2py.base.errors import RelayError
from relay2py.kernels import compiler
from relay2py.runtime import host, registry, shipped
from relay2py.runtime.cpu import Cpu
from relay2py.runtime.jit import kernels, native, records
from relay2py.runtime.manifest import Manifest
from relay2py.runtime.spec import Compiled, KernelSpec
from relay2py.runtime.tensors import as_numpy, from_numpy
from relay2py.weights import digest
from relay2py.weights.stored import write_stored

# A smaller weight is packed as the module loads, which takes less than finding it in a file.
PACKED_BYTES = 32 << 10
_CALL_BY_NAME = (b"TVMFFIEnvModLookupFromImports\0", b"TVMBackendGetFuncFromEnv\0")


@dataclass(frozen=True)
class Contents:
    manifest: Manifest
    weights: Mapping[str, np.ndarray]
    prim_funcs: Mapping[str, Any]  # Of a TVMScript module, by name.


def compiled_files(contents: Contents, cpus: Sequence[Cpu], weights_home: Path) -> dict[str, bytes]:
    """The files that `runtime/shipped.py` reads. Packed weights are written into `weights_home`."""
    files = {shipped.CORE: _object(native.fetch_core(cpus[0].architecture))}
    rows, mode = [], contents.manifest.settings.mode
    for_gpu = [spec for spec in contents.manifest.kernels if spec.mode.is_gpu]
    for_cpu = [spec for spec in contents.manifest.kernels if not spec.mode.is_gpu]
    on_gpu = {}
    if for_gpu:
        from relay2py.runtime.jit import gpu

        on_gpu = gpu.fetch(for_gpu, gpu.architectures_of(mode.target) or gpu.COMMON_ARCHITECTURES)
    for number, cpu in enumerate(cpus):
        found = {**kernels.fetch(for_cpu, cpu), **on_gpu}
        parts = {shipped.key_of(spec): _object(compiled) for spec, compiled in found.items()}
        parts.update({name: _prim_func(name, f, cpu) for name, f in contents.prim_funcs.items()})
        packed = dict(_packed_weights(contents, found, cpu))
        checksum = digest(packed) if packed else ""
        if packed:
            write_stored(weights_home / checksum, packed, derived=sorted(packed))
        variant = shipped.Variant(cpu, f"{number}-{cpu.model}.bin", _extents(parts), checksum)
        files[variant.file] = b"".join(parts.values())
        rows.append({**asdict(variant), "cpu": cpu.to_bytes().decode()})
    files[shipped.INDEX] = json.dumps(rows, indent=1).encode()
    return {name: shipped.sealed(body) for name, body in files.items()}


def _object(compiled: Compiled) -> bytes:
    if not compiled.code:
        message = "cannot make an object file here"
        raise RelayError(message, code="output", hint="raise the limit on file size, `ulimit -f`")
    return compiled.to_bytes()


def _prim_func(name: str, function: Any, cpu: Cpu) -> bytes:
    compiled = compiler.compile_prim_func(function, cpu)
    if any(symbol in compiled.code for symbol in _CALL_BY_NAME):
        message = f"cannot export {name}: it calls a PackedFunc by name, which needs TVM"
        raise RelayError(message, code="export")
    return _object(compiled)


def _extents(parts: Mapping[str, bytes]) -> dict[str, list[int]]:
    extents, start = {}, 0
    for key, data in parts.items():
        extents[key] = [start, start := start + len(data)]
    return extents


def _packed_weights(
    contents: Contents, found: Mapping[KernelSpec, Compiled], cpu: Cpu
) -> Iterator[tuple[str, np.ndarray]]:
    packers: dict[KernelSpec, dict[int, registry.Packer]] = {}
    for spec, position, name in contents.manifest.packed:
        weight = contents.weights.get(name)
        if weight is None or weight.nbytes < PACKED_BYTES or position not in found[spec].packed:
            continue
        if spec.mode.is_gpu:  # The GPU packs it in less time than the copy there takes.
            continue
        if spec not in packers:
            runnable = _to_run_here(spec, cpu) if host.lacking(cpu) else found[spec]
            packers[spec] = registry.load(runnable).packers
        packed = packers[spec][position](from_numpy(weight))
        yield shipped.packed_key(spec, position, name), as_numpy(packed)


def _to_run_here(spec: KernelSpec, cpu: Cpu) -> Compiled:
    """The loops that were chosen for `cpu`, in this machine's instructions."""
    here = compiler.describe_host(host.host())
    return compiler.compile_packers(spec, cpu, records.tuning_of(spec, cpu), here)
