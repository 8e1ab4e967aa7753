"""Numbers: `1`, `1i64`, `3u8`, `1.5`, `2f`, `8f16`, `1bf16`, `inff`, `nan`."""

from __future__ import annotations

import re
from dataclasses import dataclass
from functools import lru_cache

import ml_dtypes  # noqa: F401  (Teaches NumPy the name "bfloat16".)
import numpy as np

from relay2py.ir import DTYPES, FLOATS, INTEGERS

_NUMBER = re.compile(r"(inf|nan|([0-9]+)|[0-9.]+(?:[eE][+-]?[0-9]+)?)(?:(bf|[fiu])([0-9]*))?")
_SUFFIXES = {"f": "float", "bf": "bfloat", "i": "int", "u": "uint"}
_MAX_LENGTH = 400  # Python refuses to convert much longer integers.


@dataclass(frozen=True, slots=True)
class Number:
    value: int | float
    dtype: str | None  # As the suffix gives it.
    digits: int  # How many are significant.


@lru_cache(maxsize=4096)
def read_number(token: str) -> Number:
    """Raises ValueError, with a message for the user."""
    match = _NUMBER.fullmatch(token) if len(token) < _MAX_LENGTH else None
    if not match:
        raise ValueError(f"`{token[:40]}` is not a number")
    text, integer, letter, bits = match.groups()
    dtype = _SUFFIXES[letter] + (bits or "32") if letter else None
    if dtype and dtype not in DTYPES:
        raise ValueError(f"the data type {dtype} of `{token}` is not supported")
    if dtype in INTEGERS and not integer:
        raise ValueError(f"`{token}` has an integer's suffix, but is not an integer")
    value = int(text) if integer and dtype not in FLOATS else float(text)
    return Number(value, dtype, len(text.lower().partition("e")[0].replace(".", "").lstrip("0")))


def scalar(value: int | float, dtype: str | None) -> np.ndarray:
    """A 0-d array. Raises ValueError where an integer does not fit."""
    if dtype is None and isinstance(value, float):
        dtype = "float32"
    elif dtype is None:
        dtype = "int32" if -(2**31) <= value < 2**31 else "int64"
    try:
        with np.errstate(over="ignore"):
            return np.array(float(value) if dtype in FLOATS else value, dtype)
    except OverflowError:
        raise ValueError(f"{value} does not fit in {dtype}") from None
