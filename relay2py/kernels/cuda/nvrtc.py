"""From CUDA C++ to device code, by NVIDIA's NVRTC. It needs no GPU, driver or toolkit."""

from __future__ import annotations

from functools import cache
from importlib import resources
from types import ModuleType
from typing import Any

from relay2py.base.extras import missing_extra
from relay2py.runtime.cuda.plans import Image

# The generator leaves many unused names, each a warning. NVRTC's own cache would start the driver.
_OPTIONS = ("--std=c++17", "--device-int128", "--disable-warnings", "--no-cache")


@cache
def library() -> ModuleType:
    try:
        from cuda.bindings import nvrtc

        nvrtc.nvrtcVersion()
    except (ImportError, RuntimeError) as error:
        raise missing_extra("cuda", f"compiling for a GPU needs NVRTC: {error}") from None
    return nvrtc


@cache
def headers() -> dict[bytes, bytes]:
    folder = resources.files("relay2py.kernels.cuda") / "include"
    return {entry.name.encode(): entry.read_bytes() for entry in folder.iterdir()}


def _call(name: str, *args: object) -> Any:
    status, *results = getattr(library(), name)(*args)
    if int(status):
        raise RuntimeError(f"{name} failed with {status!r}")
    return results[0] if results else None


def _fetch(program: object, what: str) -> bytes:
    data = bytearray(_call(f"nvrtcGet{what}Size", program))
    _call(f"nvrtcGet{what}", program, data)
    return bytes(data)


@cache
def architectures() -> list[int]:
    return sorted(_call("nvrtcGetSupportedArchs"))


def build(source: str, architecture: int) -> list[Image]:
    """Machine code, and PTX for later GPUs."""
    names, texts = list(headers()), list(headers().values())
    program = _call("nvrtcCreateProgram", source.encode(), b"kernel.cu", len(names), texts, names)
    try:
        target = f"--gpu-architecture=sm_{architecture}"
        options = [option.encode() for option in (target, *_OPTIONS)]
        if int(library().nvrtcCompileProgram(program, len(options), options)[0]):
            raise RuntimeError(_fetch(program, "ProgramLog").rstrip(b"\0").decode())
        kinds = ("CUBIN", "PTX")
        return [Image(architecture, kind == "PTX", _fetch(program, kind)) for kind in kinds]
    finally:
        _call("nvrtcDestroyProgram", program)
