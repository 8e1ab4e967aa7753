"""The compiled code that an exported wheel carries beside its copy of the runtime.

Each file starts with its checksum. `index` lists the CPUs, and `core.bin` is the native core. Each
CPU has a file of kernels, and may have a folder of packed weights beside the module's own.
"""

from __future__ import annotations

import hashlib
import importlib.util
import json
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from relay2py.base.errors import RelayError
from relay2py.runtime.cpu import Cpu
from relay2py.runtime.spec import Compiled, KernelSpec

FOLDER = Path(__file__).parent.parent / "compiled"
INDEX, CORE = "index", "core.bin"


@dataclass(frozen=True)
class Variant:
    """A module's kernels for one CPU."""

    cpu: Cpu
    file: str
    extents: dict[str, list[int]]  # Where each kernel, by `key_of`, and each prim_func lies in it.
    packed: str  # The folder of packed weights, by its digest; or empty.


@dataclass(frozen=True)
class Precompiled:
    """Stands for a prim_func of a TVMScript module."""

    key: str
    scalars: tuple[bool, ...]  # Which of its parameters are numbers.


@cache
def is_present() -> bool:
    return FOLDER.is_dir()


def key_of(spec: KernelSpec) -> str:
    return hashlib.sha256(repr((spec.text, spec.mode)).encode()).hexdigest()[:32]


def packed_key(spec: KernelSpec, position: int, weight: str) -> str:
    """The name of a weight in the form in which a kernel takes it."""
    return f"{weight}:{key_of(spec)[:16]}:{position}"


def sealed(body: bytes) -> bytes:
    """`body` after a line with its checksum."""
    return hashlib.sha256(body).hexdigest().encode() + b"\n" + body


@cache
def _read(name: str) -> bytes:
    """Machine code that is damaged would end the process, so every byte is checked."""
    hint = "install the wheel again"
    try:
        data = (FOLDER / name).read_bytes()
    except OSError as error:
        message = f"cannot read {FOLDER / name}: {error.strerror}"
        raise RelayError(message, code="damaged", hint=hint) from None
    body = data.partition(b"\n")[2]
    if data != sealed(body):
        message = f"{FOLDER / name} is damaged: its checksum does not match"
        raise RelayError(message, code="damaged", hint=hint)
    return body


@cache
def variants() -> list[Variant]:
    return [
        Variant(**{**row, "cpu": Cpu.from_bytes(row["cpu"].encode())})
        for row in json.loads(_read(INDEX))
    ]


def core(machine: str) -> Compiled:
    if (wanted := variants()[0].cpu.architecture) != machine:
        message = f"this package was exported for {wanted}, and this CPU is {machine}"
        raise RelayError(message, code="target")
    return Compiled.from_bytes(_read(CORE))


def kernel(variant: Variant, spec: KernelSpec) -> Compiled:
    if key_of(spec) not in variant.extents:
        message = f"the kernel {spec.name} was edited after export, and there is no compiler here"
        hint = "edit the module that `relay2py convert` writes, and export that"
        raise RelayError(message, code="compile", hint=hint)
    return code(variant, key_of(spec))


def code(variant: Variant, key: str) -> Compiled:
    start, end = variant.extents[key]
    return Compiled.from_bytes(_read(variant.file)[start:end])


def functions() -> dict[tuple[str, str], object]:
    """What the module imports, by the names that it gives."""
    name = f"{__package__.rpartition('.')[0]}.functions"
    return importlib.import_module(name).TABLE if importlib.util.find_spec(name) else {}
