"""Writing a module and its weights, so that the old pair or the new one is always whole."""

from __future__ import annotations

import os
import re
import shutil
import tempfile
from pathlib import Path

from relay2py.emit.module import SIGNATURE, Emitted
from relay2py.ir import RelayError
from relay2py.ir.version import FORMAT_VERSION
from relay2py.weights import open_cache, write_cache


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
        if emitted.weights:
            _store_weights(emitted, weights_folder(out))
        with tempfile.TemporaryDirectory(dir=out.parent, prefix=f".{out.name}.") as scratch:
            partial = Path(scratch, out.name)
            with partial.open("wb") as file:
                file.write(emitted.source.encode())
                file.flush()
                os.fsync(file.fileno())
            partial.replace(out)
    except OSError as error:
        raise RelayError(f"cannot write {out}: {error.strerror}", code="output") from None
    # Python trusts a compiled file whose source has the same size and the same second.
    for stale in (out.parent / "__pycache__").glob("*.pyc"):
        if stale.name.split(".")[0] == out.stem:
            stale.unlink(missing_ok=True)
    for old in weights_folder(out).glob("*"):
        if old.name != emitted.digest and re.fullmatch(r"[0-9a-f]{16}|\.partial-\w+", old.name):
            shutil.rmtree(old, ignore_errors=True)


def _store_weights(emitted: Emitted, home: Path) -> None:
    final = home / emitted.digest
    if final.exists():
        try:
            open_cache(final)
            return
        except RelayError:
            shutil.rmtree(final)
    home.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir=home, prefix=".partial-") as scratch:
        write_cache(Path(scratch, "cache"), emitted.weights, FORMAT_VERSION)
        Path(scratch, "cache").replace(final)
