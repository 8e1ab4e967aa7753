"""Compiled kernels on disk. The cache only saves time: whatever is wrong with it is a miss.

An entry is one file, renamed into place, whose checksum also covers its key. Nothing here touches
a file of any other name, since the folder also holds what users cannot get back, such as tuning.
"""

from __future__ import annotations

import errno
import hashlib
import json
import os
import re
import stat
import tempfile
import time
from contextlib import suppress
from functools import cache
from pathlib import Path

import platformdirs
import tvm
import tvm_ffi

from relay2py import ir
from relay2py.kernels import records
from relay2py.kernels.registry import Compiled
from relay2py.kernels.spec import KernelSpec
from relay2py.kernels.target import Cpu

SUFFIX = ".kernel"
DEFAULT_MEGABYTES = 1024
_OURS = re.compile(r"[0-9a-f]{32}\.(kernel|\w+\.partial)")
_PACKAGE = Path(__file__).parent.parent
_LOWERING_CODE = ("ir", "ops", "readers", "check", "kernels")
_CHECKSUM_BYTES = 32
_ABANDONED_SECONDS = 3600  # The writer of a partial entry this old was killed.
_SLACK = 10  # Eviction frees one part in this many, so that few writes list the folder.

_warned: set[Path] = set()
_room: dict[Path, int] = {}  # What this process may write before it measures the folder again.


def folder() -> Path:
    return Path(os.environ.get("RELAY2PY_CACHE_DIR") or platformdirs.user_cache_dir("relay2py"))


def is_named() -> bool:
    """Whether the user chose the folder."""
    return bool(os.environ.get("RELAY2PY_CACHE_DIR"))


def max_bytes() -> int:
    given = os.environ.get("RELAY2PY_CACHE_MB") or str(DEFAULT_MEGABYTES)
    if re.fullmatch(r"[0-9]{1,12}(\.[0-9]*)?", given):
        return int(float(given) * 2**20)
    _warn_once(f"RELAY2PY_CACHE_MB is {given!r}, and no number, so it is ignored")
    return DEFAULT_MEGABYTES * 2**20


@cache
def _code_digest() -> str:
    digest = hashlib.sha256()
    for part in _LOWERING_CODE:
        for path in sorted((_PACKAGE / part).rglob("*.py")):
            digest.update(path.read_bytes())
    return digest.hexdigest()


def tuning_of(spec: KernelSpec, cpu: Cpu) -> records.Tuning:
    """What `relay2py tune` kept for a kernel. A record that cannot be used is left as it is."""
    path = records.path_of(folder(), spec, cpu)
    try:
        return read_record(path)
    except records.Unreadable as reason:
        ir.warn(f"the tuning record {path} is ignored: {reason}")
        return records.UNTUNED


def read_record(path: Path) -> records.Tuning:
    try:
        is_trusted = _is_trusted(path.stat())  # A trace can hold code, too.
    except OSError:
        return records.UNTUNED
    if not is_trusted:
        raise records.Unreadable("another user could have written it")
    return records.read(path)


def key_of(spec: KernelSpec, cpu: Cpu, tuning: records.Tuning | None = None) -> str:
    tuning = tuning or tuning_of(spec, cpu)
    parts = (spec.text, spec.level, str(cpu), tvm.__version__, tvm_ffi.__version__, _code_digest())
    return hashlib.sha256(repr((parts, tuning)).encode()).hexdigest()[:32]


def _checksum(key: str, body: bytes) -> bytes:
    return hashlib.sha256(key.encode() + body).digest()


def _warn_once(message: str, hint: str = "") -> None:
    if folder() not in _warned:
        _warned.add(folder())
        ir.warn(message, hint=hint)


def _is_trusted(entry: os.stat_result) -> bool:
    """Whether only this user, root or the owner of a folder that the user named can have written
    an entry. It holds machine code, and anyone can make a checksum."""
    if os.name != "posix":
        return True
    is_ours = entry.st_uid in (os.geteuid(), 0)
    is_owners = is_ours or (is_named() and entry.st_uid == folder().stat().st_uid)
    return is_owners and not entry.st_mode & (stat.S_IWGRP | stat.S_IWOTH)


def read(key: str) -> Compiled | None:
    path = folder() / (key + SUFFIX)
    try:
        with path.open("rb") as file:
            if not _is_trusted(os.fstat(file.fileno())):
                _warn_once(
                    f"kernels in {folder()} that another user could have written are not loaded",
                    "entries must belong to you or the folder's owner; then run chmod -R go-w",
                )
                return None
            data = file.read()
    except OSError:
        return None
    checksum, body = data[:_CHECKSUM_BYTES], data[_CHECKSUM_BYTES:]
    if checksum != _checksum(key, body):
        return None
    with suppress(OSError):
        os.utime(path)  # Eviction takes what was used longest ago.
    header, _, code = body.partition(b"\n")
    return Compiled(code, {i: (tuple(shape), dtype) for i, shape, dtype in json.loads(header)})


def write(key: str, compiled: Compiled) -> None:
    header = json.dumps([(i, *type_) for i, type_ in compiled.packed.items()])
    body, home = header.encode() + b"\n" + compiled.code, folder()
    try:
        if not compiled.code:
            raise OSError(errno.EFBIG, "no object file could be made")
        home.mkdir(mode=0o700, parents=True, exist_ok=True)
        descriptor, partial = tempfile.mkstemp(dir=home, prefix=f"{key}.", suffix=".partial")
        try:
            with open(descriptor, "wb") as file:
                file.write(_checksum(key, body) + body)
            os.replace(partial, home / (key + SUFFIX))
        finally:
            Path(partial).unlink(missing_ok=True)
    except OSError as error:
        _warn_once(
            f"cannot write to the kernel cache in {home} ({error.strerror}), so every process "
            "will compile its kernels again",
            "set RELAY2PY_CACHE_DIR to a folder that has room",
        )
        return
    _room[home] = _room.get(home, 0) - _CHECKSUM_BYTES - len(body)
    if _room[home] < 0:
        _room[home] = _evict()


def entries() -> dict[Path, os.stat_result]:
    """The cache's own files, with those that were used longest ago first."""
    found = {}
    with suppress(OSError):
        for path in folder().iterdir():
            with suppress(FileNotFoundError):  # Another process has just removed it.
                if _OURS.fullmatch(path.name):
                    found[path] = path.lstat()
    return dict(sorted(found.items(), key=lambda item: item[1].st_mtime))


def _evict() -> int:
    """Bring the cache under its bound. Gives the bytes that may be written before the next time."""
    found, bound = entries(), max_bytes()
    excess = sum(entry.st_size for entry in found.values()) - (bound - bound // _SLACK)
    for path, entry in found.items():
        is_old = time.time() - entry.st_mtime > _ABANDONED_SECONDS
        if excess > 0 if path.suffix == SUFFIX else is_old:
            excess -= entry.st_size
            with suppress(OSError):
                path.unlink()
    return bound // _SLACK


def clear() -> int:
    """Remove every entry, and say how many there were."""
    found = entries()
    for path in found:
        path.unlink(missing_ok=True)
    return len(found)


def publish(keys: list[str]) -> None:
    """Let every user read these entries, and only their owner change them."""
    for key in keys:
        (folder() / (key + SUFFIX)).chmod(0o644)
    if keys and folder().stat().st_mode & 0o055 != 0o055:
        folder().chmod(folder().stat().st_mode | 0o055)
