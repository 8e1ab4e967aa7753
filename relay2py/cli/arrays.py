"""A function's arguments from the files that `--inputs` names."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from relay2py import driver, ir
from relay2py.harness.case import Case
from relay2py.harness.stored import Stored, StoredCase
from relay2py.weights import read_weights


def read_case(checked: driver.Checked, inputs: Sequence[str], random: bool, entry: str) -> Case:
    """The program with its `args`, from the options that `takes_inputs` adds."""
    return Case.of(checked, read_arrays(inputs), entry, random=random)


def read_stored_case(stored: Stored, inputs: Sequence[str], random: bool, entry: str) -> StoredCase:
    return StoredCase.of(stored, read_arrays(inputs), entry, random=random)


def read_arrays(sources: Sequence[str]) -> dict[str, np.ndarray]:
    arrays: dict[str, np.ndarray] = {}
    for source in sources:
        name, _, path = source.partition("=")
        if not path or Path(source).exists():
            if _is_npy(source):
                message = f"{source} holds one array, and no name for it"
                raise ir.RelayError(message, code="argument", hint=f"pass NAME={source}")
            arrays.update(read_weights(Path(source)))
            continue
        try:
            if not _is_npy(path):
                Path(path).stat()
                raise ValueError("it is not a .npy file")
            arrays[name] = np.load(path, allow_pickle=False)
        except (OSError, ValueError, EOFError, MemoryError) as error:
            raise ir.RelayError(f"cannot read {path}: {error}", code="argument") from None
    return arrays


def _is_npy(path: str) -> bool:
    try:
        with open(path, "rb") as file:
            return file.read(6) == b"\x93NUMPY"
    except OSError:
        return False
