"""The weights of a generated module: a tensor cache, in a folder named for its digest."""

from __future__ import annotations

import shutil
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from relay2py.base.errors import RelayError
from relay2py.base.files import PARTIAL, sync_folder
from relay2py.base.version import WEIGHTS_FORMAT_VERSION, require_format
from relay2py.weights.cache import digest, open_cache, read_metadata, write_cache


def open_stored(folder: Path) -> dict[str, np.ndarray]:
    """The verified tensors, if they are those that the folder's name stands for."""
    metadata = read_metadata(folder)
    # First: all else may have changed.
    require_format(metadata["format_version"], str(folder), WEIGHTS_FORMAT_VERSION)
    tensors, _ = open_cache(folder)
    if (metadata.get("digest") or digest(tensors)) != folder.name:
        message = f"{folder} holds other weights than those this module was converted with"
        raise RelayError(message, code="weights", hint="convert the model again")
    return tensors


def write_stored(folder: Path, tensors: Mapping[str, np.ndarray], derived: Sequence[str]) -> None:
    """`folder` is named for the digest of `tensors`. Those in `derived` were computed from a
    model's weights, and must not be taken for them."""
    with suppress(RelayError):
        open_stored(folder)
        if read_metadata(folder).get("derived") == list(derived):
            return
    partial = folder.with_name(PARTIAL)
    write_cache(partial, tensors, WEIGHTS_FORMAT_VERSION, digest=folder.name, derived=list(derived))
    if folder.is_dir():  # A module may be using it, so it is never absent.
        for path in sorted(partial.iterdir()):  # The manifest comes last.
            path.replace(folder / path.name)
        shutil.rmtree(partial)
    else:
        partial.replace(folder)
    sync_folder(folder.parent)
