"""The choices that TVM kept in its requantize configuration."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

from relay2py.ir import RelayError

ROUNDINGS = ("UPWARD", "TONEAREST")
COMPUTE_DTYPES = ("int64", "float32", "float64")


@dataclass(frozen=True)
class QnnOptions:
    """How to requantize where the program does not say.

    `rounding` sends a tie up (UPWARD) or away from zero (TONEAREST).
    """

    rounding: str = "UPWARD"
    compute_dtype: str = "int64"

    def __post_init__(self) -> None:
        for name, allowed in (("rounding", ROUNDINGS), ("compute_dtype", COMPUTE_DTYPES)):
            if (value := getattr(self, name)) not in allowed:
                raise RelayError(f"qnn_{name} must be one of {', '.join(allowed)}, not {value!r}")


_current: ContextVar[QnnOptions | None] = ContextVar("qnn_options", default=None)


def current_options() -> QnnOptions:
    return _current.get() or QnnOptions()


@contextmanager
def qnn_options(options: QnnOptions) -> Iterator[None]:
    """Have the `qnn.*` operators that are expanded inside follow `options`."""
    token = _current.set(options)
    try:
        yield
    finally:
        _current.reset(token)
