"""The weights of a generated module: a tensor cache, in a folder named for its digest."""

from __future__ import annotations

from pathlib import Path

import numpy as np

from relay2py.base.errors import RelayError
from relay2py.base.version import require_format
from relay2py.weights.cache import digest, open_cache, read_metadata


def open_stored(folder: Path) -> dict[str, np.ndarray]:
    """The verified tensors, if they are those that the folder's name stands for."""
    metadata = read_metadata(folder)
    require_format(metadata["format_version"], str(folder))  # First: all else may have changed.
    tensors, _ = open_cache(folder)
    if (metadata.get("digest") or digest(tensors)) != folder.name:
        message = f"{folder} holds other weights than those this module was converted with"
        raise RelayError(message, code="weights", hint="convert the model again")
    return tensors
