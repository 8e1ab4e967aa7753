"""The element types of tensors, by their names."""

import numpy as np

from relay2py.base.errors import RelayError

FLOATS = ("float16", "bfloat16", "float32", "float64")
SIGNED = ("int8", "int16", "int32", "int64")
UNSIGNED = ("uint8", "uint16", "uint32", "uint64")
INTEGERS = SIGNED + UNSIGNED
DTYPES = (*FLOATS, *INTEGERS, "bool")


def itemsize(dtype: str) -> int:
    return 1 if dtype == "bool" else int(dtype.lstrip("bfloatuin")) // 8


def numpy_dtype(name: str) -> np.dtype:
    if name not in DTYPES:
        raise RelayError(f"tensors of type {name!s:.40} are not supported", code="dtype")
    if name == "bfloat16":
        import ml_dtypes  # Slow to import, and most programs do without.

        return np.dtype(ml_dtypes.bfloat16)
    return np.dtype(name)
