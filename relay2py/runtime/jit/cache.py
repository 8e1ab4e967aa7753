"""Compiled code on disk. The cache only saves time: whatever is wrong with it is a miss.

An entry is one file, renamed into place, whose checksum also covers its name. Nothing here touches
a file of any other name, since the folder also holds what users cannot get back, such as tuning.
"""

from __future__ import annotations

import hashlib
import os
import re
import stat
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache
from importlib import metadata, resources
from importlib.resources.abc import Traversable
from pathlib import Path

import platformdirs
import tvm_ffi

from relay2py.base.errors import warn
from relay2py.base.files import PARTIAL, replacing
from relay2py.base.version import VERSION
from relay2py.runtime.spec import Compiled

DEFAULT_MEGABYTES = 1024
_OURS = re.compile(r"[0-9a-f]{32}\.(kernel|core|cpu|target|[\w.]+\.partial)")
_CODE_THAT_COUNTS = ("base", "runtime", "ir", "ops", "readers", "check", "kernels")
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


def _sources(folder: Traversable) -> Iterator[bytes]:
    for entry in sorted(folder.iterdir(), key=lambda entry: entry.name):
        if entry.name.endswith((".py", ".ll", ".cu", ".cuh")):
            yield entry.read_bytes()
        elif entry.name != "__pycache__" and entry.is_dir():
            yield from _sources(entry)


def code_digest(package: Traversable) -> str:
    """Of the source that decides what a kernel's text compiles to, in a folder or in a zip."""
    digest = hashlib.sha256()
    for part in _CODE_THAT_COUNTS:
        for source in _sources(package / part):
            digest.update(source)
    return digest.hexdigest()


@cache
def toolchain() -> tuple[str, ...]:
    versions = VERSION, metadata.version("apache-tvm"), tvm_ffi.__version__
    return *versions, sys.platform, code_digest(resources.files("relay2py"))


def key_of(*parts: object) -> str:
    """An entry's name is this, and a suffix for its kind."""
    return hashlib.sha256(repr((toolchain(), parts)).encode()).hexdigest()[:32]


def _checksum(key: str, body: bytes) -> bytes:
    return hashlib.sha256(key.encode() + body).digest()


def _warn_once(message: str, hint: str = "") -> None:
    if folder() not in _warned:
        _warned.add(folder())
        warn(message, hint=hint)


def is_trusted(entry: os.stat_result) -> bool:
    """Whether only this user, root or the owner of a folder that the user named can have written
    an entry. It holds machine code, and anyone can make a checksum."""
    is_ours = entry.st_uid in (os.geteuid(), 0)
    is_owners = is_ours or (is_named() and entry.st_uid == folder().stat().st_uid)
    return is_owners and not entry.st_mode & (stat.S_IWGRP | stat.S_IWOTH)


def read(key: str) -> bytes | None:
    path = folder() / key
    try:
        with path.open("rb") as file:
            if not is_trusted(os.fstat(file.fileno())):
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
    return body


def _cannot_write(reason: str | None) -> None:
    _warn_once(
        f"cannot write to the kernel cache in {folder()} ({reason}), so every process will "
        "compile its kernels again",
        "set RELAY2PY_CACHE_DIR to a folder that has room",
    )


def write_code(key: str, compiled: Compiled) -> None:
    if compiled.code:
        write(key, compiled.to_bytes())
    else:
        _cannot_write("no object file could be made")


def write(key: str, body: bytes) -> None:
    home = folder()
    try:
        home.mkdir(mode=0o700, parents=True, exist_ok=True)
        with replacing(home / key, mode=0o600, durable=False) as file:
            file.write(_checksum(key, body) + body)
    except OSError as error:
        _cannot_write(error.strerror)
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
        if is_old if path.suffix == PARTIAL else excess > 0:
            excess -= entry.st_size
            with suppress(OSError):
                path.unlink()
    return bound // _SLACK


def clear() -> list[Path]:
    """Remove every entry, and say which there were."""
    found = list(entries())
    for path in found:
        path.unlink(missing_ok=True)
    return found


def publish(keys: Iterable[str]) -> None:
    """Let every user read these entries, and only their owner change them."""
    for key in keys:
        (folder() / key).chmod(0o644)
    if folder().stat().st_mode & 0o055 != 0o055:
        folder().chmod(folder().stat().st_mode | 0o055)
