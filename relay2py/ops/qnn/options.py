"""The choices that TVM kept in its requantize configuration."""

from __future__ import annotations

from dataclasses import dataclass

from relay2py.base.errors import RelayError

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


DEFAULT_QNN = QnnOptions()
