"""Writing a file so that it is there whole, or not at all."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from relay2py.base.errors import RelayError

PARTIAL = ".partial"


@contextmanager
def replacing(path: Path, *, mode: int = 0o666, durable: bool = True) -> Iterator[BinaryIO]:
    """A new file, which takes the place of `path` if the block ends well.

    Whoever has the old file open or mapped keeps it. `mode` is cut by the umask. A `durable` file
    outlasts a power cut.
    """
    partial = path.with_name(f"{path.name}.{os.urandom(4).hex()}{PARTIAL}")
    try:
        with open(partial, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            yield file
            file.flush()
            if durable:
                os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def sync_folder(folder: Path) -> None:
    """Make the names in a folder outlast a power cut."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


@contextmanager
def writing(path: str | Path) -> Iterator[BinaryIO]:
    """`replacing`, for a file that the user asked for: its folder is made, and a fault names it."""
    try:
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        with replacing(Path(path)) as file:
            yield file
    except OSError as error:
        raise unwritable(path, error) from None


def write_text(path: str | Path, text: str) -> None:
    with writing(path) as file:
        file.write(text.encode("utf-8", "replace"))


def unwritable(path: str | Path, error: OSError) -> RelayError:
    return RelayError(f"cannot write {path}: {error.strerror or error}", code="output")
