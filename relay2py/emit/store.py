"""Writing a module and its weights, so that the old pair or the new one is always whole."""

from __future__ import annotations

import glob
import os
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from relay2py.base.version import FORMAT_VERSION, SIGNATURE
from relay2py.emit.module import Emitted
from relay2py.ir import RelayError
from relay2py.weights.cache import sync_folder, write_cache
from relay2py.weights.stored import open_stored

_PARTIAL = ".partial"


def weights_folder(out: Path) -> Path:
    return out.with_suffix(".weights")


def require_replaceable(out: Path) -> None:
    try:
        with out.open("rb") as file:
            start = file.read(len(SIGNATURE))
    except FileNotFoundError:
        return
    except OSError as error:
        raise RelayError(f"cannot write {out}: {error.strerror}", code="output") from None
    if start not in (b"", SIGNATURE.encode()):
        message = f"{out} exists, and relay2py did not generate it"
        raise RelayError(message, code="output", hint="pass --force to replace it")


def store(emitted: Emitted, out: Path) -> None:
    """The weights go into a folder named for their digest; the `.py` is renamed into place last."""
    try:
        out.parent.mkdir(parents=True, exist_ok=True)
        with _turn(out.parent):
            _remove_partial(out)
            try:
                _store_both(emitted, out)
            finally:
                _remove_partial(out)
            for old in weights_folder(out).glob("[0-9a-f]" * len(emitted.digest)):
                if old.name != emitted.digest:
                    shutil.rmtree(old, ignore_errors=True)  # A running module keeps what it mapped.
            with suppress(OSError):
                weights_folder(out).rmdir()
    except OSError as error:
        message = f"cannot write {out}: {error.strerror or error}"
        raise RelayError(message, code="output") from None


@contextmanager
def _turn(folder: Path) -> Iterator[None]:
    """Keep other converts out of a folder, or each would remove the other's weights as stale.

    The lock is on the folder itself, so it leaves no file, and it ends with its process.
    """
    with ExitStack() as stack:
        with suppress(ImportError, OSError):  # Windows and some network disks have no such lock.
            import fcntl

            descriptor = os.open(folder, os.O_RDONLY)
            stack.callback(os.close, descriptor)
            fcntl.flock(descriptor, fcntl.LOCK_EX)
            stack.callback(fcntl.flock, descriptor, fcntl.LOCK_UN)  # Also for forked children.
        yield


def _partial_module(out: Path) -> Path:
    return out.with_name(f".{out.name}{_PARTIAL}")


def _remove_partial(out: Path) -> None:
    with suppress(OSError):
        _partial_module(out).unlink()
    shutil.rmtree(weights_folder(out) / _PARTIAL, ignore_errors=True)


def _store_both(emitted: Emitted, out: Path) -> None:
    partial = _partial_module(out)
    with partial.open("xb") as file:
        file.write(emitted.source.encode())
        file.flush()
        os.fsync(file.fileno())
    if emitted.weights:
        _store_weights(emitted, weights_folder(out))
    _outdate_bytecode(out, partial)
    partial.replace(out)
    with suppress(OSError):
        sync_folder(out.parent)


def _store_weights(emitted: Emitted, home: Path) -> None:
    final = home / emitted.digest
    with suppress(RelayError):
        open_stored(final)
        return
    write_cache(home / _PARTIAL, emitted.weights, FORMAT_VERSION, digest=emitted.digest)
    shutil.rmtree(final, ignore_errors=True)
    (home / _PARTIAL).replace(final)
    sync_folder(home)


def _outdate_bytecode(out: Path, successor: Path) -> None:
    """Python trusts a compiled file whose source has the same size and the same second."""
    for stale in (out.parent / "__pycache__").glob(f"{glob.escape(out.stem)}.*.pyc"):
        with suppress(OSError):
            stale.unlink()
    with suppress(OSError):  # For bytecode that is kept elsewhere, or is being written just now.
        later = int(out.stat().st_mtime) + 1
        if successor.stat().st_mtime < later:
            os.utime(successor, (later, later))
