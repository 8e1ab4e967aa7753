"""What tuning kept: one JSON file for each kernel and CPU.

Records are the user's data. Every later release must read format 1, so fields may be added and
never reinterpreted, and nothing here removes a file.
"""

from __future__ import annotations

import hashlib
import json
import os
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from relay2py.base.errors import RelayError, warn
from relay2py.base.files import replacing
from relay2py.runtime.cpu import Cpu
from relay2py.runtime.jit import cache
from relay2py.runtime.spec import KERNEL_PREFIX, KernelSpec

FORMAT = 1
FOLDER = "tuning"


@dataclass(frozen=True)
class Tuning:
    """How to build a kernel, where that is not the default way."""

    picks: tuple[tuple[str, str], ...] = ()  # Choices of our schedules, each with its option.
    trace: str = ""  # MetaSchedule's, as JSON.


UNTUNED = Tuning()


class Unreadable(Exception):
    """A record that is there and cannot be used. The message says why."""


def path_of(spec: KernelSpec, cpu: Cpu) -> Path:
    machine = hashlib.sha256(str(cpu).encode()).hexdigest()[:8]
    return cache.folder() / FOLDER / f"{spec.name.removeprefix(KERNEL_PREFIX)}-{machine}.json"


def tuning_of(spec: KernelSpec, cpu: Cpu) -> Tuning:
    """What `relay2py tune` kept for a kernel. A record that cannot be used is left as it is."""
    path = path_of(spec, cpu)
    try:
        return read(path)
    except Unreadable as reason:
        warn(f"the tuning record {path} is ignored: {reason}")
        return UNTUNED


def read(path: Path) -> Tuning:
    try:
        is_trusted = cache.is_trusted(path.stat())  # A trace can hold code, too.
    except OSError:
        return UNTUNED
    if not is_trusted:
        raise Unreadable("another user could have written it")
    try:
        record = json.loads(path.read_bytes())
    except OSError as error:
        raise Unreadable(f"it cannot be read ({error.strerror})") from None
    except (ValueError, RecursionError):
        raise Unreadable("it is not JSON") from None
    version = record.get("format") if isinstance(record, dict) else None
    if type(version) is not int or version < 1:
        raise Unreadable("it has no format version")
    if version > FORMAT:
        raise Unreadable(f"it has format version {version}, and this relay2py reads up to {FORMAT}")
    picks, trace = record.get("picks", {}), record.get("trace", [])
    if not isinstance(picks, dict) or not all(isinstance(name, str) for name in picks.values()):
        raise Unreadable("its picks are not names")
    if not isinstance(trace, list):
        raise Unreadable("its trace is not a list")
    return Tuning(tuple(sorted(picks.items())), json.dumps(trace) if trace else "")


def write(path: Path, tuning: Tuning, about: Mapping[str, object]) -> None:
    """`about` is for people who open the file."""
    how = {"trace": json.loads(tuning.trace)} if tuning.trace else {"picks": dict(tuning.picks)}
    text = json.dumps({"format": FORMAT, **about, **how}, indent=None if tuning.trace else 1)
    prepare()
    try:
        with replacing(path) as file:
            file.write(f"{text}\n".encode())
            os.fchmod(file.fileno(), 0o644)
    except OSError as error:
        raise _unwritable(path.parent, error) from None


def prepare() -> None:
    """Make the folder, open to whoever may enter the cache: a deployment runs as another user."""
    home = cache.folder()
    folder = home / FOLDER
    try:
        home.mkdir(mode=0o700, parents=True, exist_ok=True)
        if not folder.is_dir():
            folder.mkdir(exist_ok=True)
            folder.chmod(0o755)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise _unwritable(folder, error) from None


def _unwritable(folder: Path, error: OSError) -> RelayError:
    return RelayError(
        f"cannot write tuning records in {folder}: {error.strerror}",
        code="output",
        hint="set RELAY2PY_CACHE_DIR to a folder that you can write to",
    )
