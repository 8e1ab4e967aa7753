"""Writing a module and its weights, so that the old pair or the new one is always whole."""

from __future__ import annotations

import glob
import itertools
import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import filelock

from relay2py.base.errors import RelayError, warn
from relay2py.base.files import PARTIAL, replacing, sync_folder, unwritable
from relay2py.emit.module import Emitted
from relay2py.runtime import manifest
from relay2py.weights.stored import write_stored


def weights_folder(out: Path) -> Path:
    return out.with_suffix(".weights")


def _present_text(out: Path) -> str:
    try:
        return out.read_text("utf-8", "replace")
    except FileNotFoundError:
        return ""
    except OSError as error:
        raise unwritable(out, error) from None


def require_replaceable(out: Path) -> None:
    if (text := _present_text(out)) and not manifest.is_generated(text):
        message = f"{out} exists, and relay2py did not generate it"
        raise RelayError(message, code="output", hint="pass --force to replace it")


def store(emitted: Emitted, out: Path, derived: Sequence[str]) -> None:
    """The weights go into a folder named for their digest; the `.py` is renamed into place last.

    `derived` names the weights that differ from those that the model was given.
    """
    try:
        out.parent.mkdir(parents=True, exist_ok=True)
        with _turn(out.parent):
            for abandoned in out.parent.glob(f"{glob.escape(out.name)}.*{PARTIAL}"):
                abandoned.unlink()
            try:
                _store_both(emitted, out, derived)
            finally:
                shutil.rmtree(weights_folder(out) / PARTIAL, ignore_errors=True)
            for old in weights_folder(out).glob("[0-9a-f]" * len(emitted.digest)):
                if old.name != emitted.digest:
                    shutil.rmtree(old, ignore_errors=True)  # A running module keeps what it mapped.
            with suppress(OSError):
                weights_folder(out).rmdir()
    except OSError as error:
        raise unwritable(out, error) from None


@contextmanager
def _turn(folder: Path) -> Iterator[None]:
    """Keep other converts out of a folder, or each would remove the other's weights as stale.

    The lock is on the folder itself, so it leaves no file, and it ends with its process.
    """
    with ExitStack() as stack:
        with suppress(OSError):  # Some network disks have no such lock.
            descriptor = os.open(folder, os.O_RDONLY)
            stack.callback(os.close, descriptor)
            filelock.lock_descriptor(descriptor)
            stack.callback(filelock.unlock_descriptor, descriptor)  # Also for forked children.
        yield


def _store_both(emitted: Emitted, out: Path, derived: Sequence[str]) -> None:
    with replacing(out) as file:
        file.write(emitted.source.encode())
        file.flush()
        if emitted.weights:
            write_stored(weights_folder(out) / emitted.digest, emitted.weights, derived)
        _keep_edits(out)
        _outdate_bytecode(out, Path(file.name))
    with suppress(OSError):
        sync_folder(out.parent)


def _keep_edits(out: Path) -> None:
    text = _present_text(out)
    if not manifest.is_generated(text) or manifest.is_untouched(text):
        return
    names = (f"{out.name}.edited{f'-{n}' * (n > 1)}" for n in itertools.count(1))
    copy = next(path for path in map(out.with_name, names) if not path.exists())
    with replacing(copy) as file:
        file.write(out.read_bytes())
    state = "was edited" if manifest.is_sealed(text) else "may have been edited"
    warn(f"{out} {state}; its text is kept in {copy.name}")


def _outdate_bytecode(out: Path, successor: Path) -> None:
    """Python trusts a compiled file whose source has the same size and the same second."""
    for stale in (out.parent / "__pycache__").glob(f"{glob.escape(out.stem)}.*.pyc"):
        with suppress(OSError):
            stale.unlink()
    with suppress(OSError):  # For bytecode that is kept elsewhere, or is being written just now.
        later = int(out.stat().st_mtime) + 1
        if successor.stat().st_mtime < later:
            os.utime(successor, (later, later))
