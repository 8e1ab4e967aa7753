"""Compiled kernels on disk. The cache only saves time: whatever is wrong with it is a miss."""

from __future__ import annotations

import hashlib
import json
import os
import tempfile
from functools import cache
from pathlib import Path

import platformdirs
import tvm

from relay2py import ir
from relay2py.kernels.registry import Compiled
from relay2py.kernels.spec import KernelSpec
from relay2py.kernels.target import Cpu

SUFFIX = ".kernel"
_LOWERING_CODE = ("ir", "ops", "check", "kernels")
_CHECKSUM_BYTES = 32
_warned: set[Path] = set()


def folder() -> Path:
    return Path(os.environ.get("RELAY2PY_CACHE_DIR") or platformdirs.user_cache_dir("relay2py"))


@cache
def _code_digest() -> str:
    digest, package = hashlib.sha256(), Path(__file__).parent.parent
    for part in _LOWERING_CODE:
        for path in sorted((package / part).rglob("*.py")):
            digest.update(path.read_bytes())
    return digest.hexdigest()


def key_of(spec: KernelSpec, cpu: Cpu) -> str:
    parts = (spec.text, spec.level, str(cpu), tvm.__version__, _code_digest())
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:32]


def _checksum(key: str, body: bytes) -> bytes:
    return hashlib.sha256(key.encode() + body).digest()


def read(key: str) -> Compiled | None:
    try:
        data = (folder() / (key + SUFFIX)).read_bytes()
    except OSError:
        return None
    checksum, body = data[:_CHECKSUM_BYTES], data[_CHECKSUM_BYTES:]
    if checksum != _checksum(key, body):
        return None
    header, _, code = body.partition(b"\n")
    return Compiled(code, {i: (tuple(shape), dtype) for i, shape, dtype in json.loads(header)})


def write(key: str, compiled: Compiled) -> None:
    header = json.dumps([(i, *type_) for i, type_ in compiled.packed.items()])
    body, home = header.encode() + b"\n" + compiled.code, folder()
    try:
        home.mkdir(mode=0o700, parents=True, exist_ok=True)
        descriptor, partial = tempfile.mkstemp(dir=home, suffix=".partial")
        try:
            with open(descriptor, "wb") as file:
                file.write(_checksum(key, body) + body)
            os.replace(partial, home / (key + SUFFIX))
        finally:
            Path(partial).unlink(missing_ok=True)
    except OSError as error:
        if home not in _warned:
            _warned.add(home)
            ir.warn(
                f"cannot write to the kernel cache in {home} ({error.strerror}), so every process "
                "will compile its kernels again",
                hint="set RELAY2PY_CACHE_DIR to a folder that has room",
            )
