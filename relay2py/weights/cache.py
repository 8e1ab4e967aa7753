"""TVM's tensor cache: a JSON manifest, and shards that hold the tensors' bytes.

Generated modules import this file, so it stays quick to import.
"""

from __future__ import annotations

import hashlib
import json
import os
import zlib
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from pathlib import Path, PureWindowsPath
from typing import Any

import numpy as np

from relay2py.base.documents import damage_reported, load_json
from relay2py.base.dtypes import numpy_dtype
from relay2py.base.errors import RelayError
from relay2py.base.files import replacing, sync_folder
from relay2py.weights.memory import map_file, reading, stream_bytes
from relay2py.weights.tensor_bytes import view_tensor

MANIFEST = "tensor-cache.json"
MANIFEST_NAMES = (MANIFEST, "ndarray-cache.json")
ALIGNMENT = 64  # What TVM's kernels assume.
SHARD_BYTES = 1 << 28  # TVM's own loader holds a whole shard in memory.
_WHAT = "the tensor cache's manifest"


def digest(tensors: Mapping[str, np.ndarray]) -> str:
    """Sixteen hex digits over the names, types and bytes, whatever the order."""
    total = hashlib.sha256()
    for name in sorted(tensors):
        tensor = tensors[name]
        total.update(ascii((name, tensor.dtype.name, tensor.shape)).encode())
        for chunk in stream_bytes(tensor):
            total.update(chunk)
    return total.hexdigest()[:16]


def write_cache(
    folder: str | Path, tensors: Mapping[str, np.ndarray], format_version: int, **noted: object
) -> None:
    """Write a raw cache. The manifest comes last, so a folder that has one is complete."""
    folder = Path(folder)
    folder.mkdir(parents=True, exist_ok=True)
    pending = sorted(tensors, reverse=True)
    shards: list[dict[str, Any]] = []
    while pending:
        shards.append(_write_shard(folder / f"params_shard_{len(shards)}.bin", tensors, pending))
    metadata: dict[str, Any] = {
        "format_version": format_version,
        "records_crc32": _records_checksum(shards),
    }
    metadata.update(noted)
    with replacing(folder / MANIFEST) as file:
        file.write(json.dumps({"metadata": metadata, "records": shards}, indent=1).encode() + b"\n")
    sync_folder(folder)


def _records_checksum(shards: list[dict[str, Any]]) -> int:
    return zlib.crc32(json.dumps(shards, sort_keys=True).encode())


def _write_shard(path: Path, tensors: Mapping[str, np.ndarray], pending: list[str]) -> dict:
    """Take names from the end of `pending` until the shard is full."""
    records, checksum = [], 0
    with replacing(path) as file:
        while pending and file.tell() < SHARD_BYTES:
            name = pending.pop()
            tensor = tensors[name]
            padding = bytes(-file.tell() % ALIGNMENT)
            file.write(padding)
            checksum = zlib.crc32(padding, checksum)
            records.append(
                {
                    "name": name,
                    "shape": list(tensor.shape),
                    "dtype": numpy_dtype(tensor.dtype.name).name,
                    "format": "raw",
                    "nbytes": tensor.nbytes,
                    "byteOffset": file.tell(),
                }
            )
            for chunk in stream_bytes(tensor):
                file.write(chunk)
                checksum = zlib.crc32(chunk, checksum)
        size = file.tell()
    return {
        "dataPath": path.name,
        "format": "raw-shard",
        "nbytes": size,
        "crc32": checksum,
        "records": records,
    }


def read_metadata(folder: Path) -> dict[str, Any]:
    """What `write_cache` noted, with its `format_version`."""
    with reading(folder / MANIFEST), damage_reported(_WHAT):
        metadata = load_json((folder / MANIFEST).read_text(encoding="utf-8"), _WHAT)["metadata"]
        return {**metadata, "format_version": int(metadata["format_version"])}


def open_cache(folder: str | Path) -> tuple[dict[str, np.ndarray], int]:
    """The verified tensors of a cache that `write_cache` made, and its format version.

    They are writable, since DLPack wants that, but what is written never reaches the files.
    """
    path = Path(folder, MANIFEST)
    with reading(path), damage_reported(_WHAT):
        manifest = load_json(path.read_text(encoding="utf-8"), _WHAT)
        metadata = manifest["metadata"]
        if metadata["records_crc32"] != _records_checksum(manifest["records"]):
            raise ValueError("its checksum does not match")
        tensors = {name: load() for name, load in cache_entries(path, manifest, writable=True)}
        return tensors, int(metadata["format_version"])


def cache_entries(
    path: Path, manifest: Any, *, writable: bool = False
) -> Iterator[tuple[str, Callable[[], np.ndarray]]]:
    """Each tensor's name, and how to load it. `manifest` is the decoded file at `path`."""
    with damage_reported(_WHAT):
        for shard in manifest["records"]:
            shard_path = _shard_path(path, shard["dataPath"])
            _verify(shard_path, shard)
            data = map_file(shard_path, writable=writable)
            for record in shard["records"]:
                yield str(record["name"]), partial(_load, data, record)


def _shard_path(manifest: Path, name: str) -> Path:
    path = manifest.parent / name
    # A model hub's folder is all links into one store, the manifest among them.
    homes = (manifest.parent.resolve(), manifest.resolve().parent)
    spelled = PureWindowsPath(name)  # It knows both kinds of separator.
    target = Path(os.path.realpath(path))
    if spelled.anchor or ".." in spelled.parts or not any(map(target.is_relative_to, homes)):
        raise RelayError(f"the shard {name!r} lies outside the cache's folder", code="damaged")
    if not path.is_file():
        raise RelayError(f"the shard {name!r} is missing", code="damaged")
    return path


def _verify(path: Path, shard: dict[str, Any]) -> None:
    size = path.stat().st_size
    if size != shard["nbytes"]:
        message = f"the shard {path.name} has {size} bytes, but should have {shard['nbytes']}"
        raise RelayError(message, code="damaged")
    if "crc32" in shard:
        is_intact = _file_checksum(path) == shard["crc32"]
    elif "md5sum" in shard:
        with path.open("rb") as file:
            md5 = hashlib.file_digest(file, lambda: hashlib.md5(usedforsecurity=False))
        is_intact = md5.hexdigest() == shard["md5sum"]
    else:
        is_intact = True  # Early versions of TVM wrote no checksum.
    if not is_intact:
        message = f"the shard {path.name} is damaged: its checksum does not match"
        raise RelayError(message, code="damaged")


def _file_checksum(path: Path) -> int:
    # Through a small buffer: reading the mapping instead would make all of it resident.
    checksum, buffer = 0, memoryview(bytearray(1 << 18))
    with path.open("rb", buffering=0) as file:
        while count := file.readinto(buffer):
            checksum = zlib.crc32(buffer[:count], checksum)
    return checksum


def _load(shard: Any, record: dict[str, Any]) -> np.ndarray:
    with damage_reported(_WHAT):
        dtype, encoding = record["dtype"], record["format"]
        if encoding not in ("raw", "f32-to-bf16"):
            raise RelayError(f"the tensor encoding {encoding!r} is not supported", code="format")
        is_halved = encoding == "f32-to-bf16" and dtype == "float32"
        stored = "uint16" if is_halved else dtype
        tensor = view_tensor(shard, record["byteOffset"], record["nbytes"], record["shape"], stored)
    if not is_halved:
        return tensor
    widened = tensor.astype(np.uint32)
    widened <<= 16
    return widened.view(np.float32)
