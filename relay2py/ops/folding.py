"""`fold` rules for operators that work on numbers and on dimensions alike."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from relay2py.ir import FLOATS, Dim, Sym, TensorType, dims
from relay2py.ops import arith
from relay2py.ops.table import Rule

# Dimensions are unbounded integers, so they stand only for dtypes that seldom wrap.
FOLLOWED = ("int32", "int64", "bool")


def has_dims(*arrays: np.ndarray) -> bool:
    return any(array.dtype == object for array in arrays)


def as_dims(array: np.ndarray) -> np.ndarray:
    return (array.astype("int64") if array.dtype == bool else array).astype(object)


def checked_dims(values: Any, dtype: str) -> np.ndarray | None:
    """`values` as an array of dimensions, unless one is missing or would have wrapped."""
    array = np.asarray(values, dtype=object)
    return array if all(dim is not None and _fits(dim, dtype) for dim in array.flat) else None


def _fits(dim: Dim, dtype: str) -> bool:
    if isinstance(dim, Sym) and dtype != "bool":
        return True
    low, high = dims.bounds(dim)
    return arith.lowest(dtype) <= low and high <= arith.highest(dtype)


def fold_pointwise(on_arrays: Rule, on_dims: Callable[..., Any] | None = None) -> Rule:
    """`on_arrays` is given whole arrays, and `on_dims` single elements. Either may give None."""

    def fold(out: TensorType, *arrays: np.ndarray, **attrs: Any) -> np.ndarray | None:
        if not has_dims(*arrays):
            return on_arrays(*arrays, **attrs)
        floats = any(array.dtype.name in FLOATS for array in arrays)
        if on_dims is None or floats or out.dtype not in FOLLOWED:
            return None
        each = np.frompyfunc(lambda *items: on_dims(*items, **attrs), len(arrays), 1)
        return checked_dims(each(*map(as_dims, arrays)), out.dtype)

    return fold
