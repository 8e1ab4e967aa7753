"""The object code of the runtime's native core."""

from __future__ import annotations

from importlib import resources

from relay2py.runtime.jit import cache
from relay2py.runtime.jit.compiler import compiler
from relay2py.runtime.spec import Compiled

SUFFIX = ".core"
_PARTS = ("abi", "memory", "tensors", "threads")


def source(architecture: str) -> str:
    folder = resources.files("relay2py.runtime") / "native"
    parts = [folder / f"{name}.ll" for name in (*_PARTS, architecture)]
    return "\n".join(part.read_text("utf-8") for part in parts if part.is_file())


def key_of(architecture: str) -> str:
    return cache.key_of(architecture) + SUFFIX


def fetch_core(architecture: str) -> Compiled:
    """It uses no extension, so it runs on any CPU of its architecture."""
    if data := cache.read(key_of(architecture)):
        return Compiled.from_bytes(data)
    compiled = compiler().compile_core(source(architecture), architecture)
    cache.write_code(key_of(architecture), compiled)
    return compiled
