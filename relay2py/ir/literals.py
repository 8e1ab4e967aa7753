"""How names, numbers and tensors are spelled in Relay text, so that they read back exactly."""

from __future__ import annotations

import base64
import json
import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from relay2py.base.dtypes import FLOATS
from relay2py.weights.tensor_bytes import encode_tensor

# A dot before a digit would read as a projection.
_PLAIN_NAME = re.compile(r"[A-Za-z_]\w*(\.[A-Za-z_]\w*)*", re.ASCII)
_SUFFIXES = {"int32": "", "float32": "f", "bfloat16": "bf16"}


def spell_name(name: str) -> str:
    """What follows the `%` or `@`."""
    return name if _PLAIN_NAME.fullmatch(name) else json.dumps(name, ensure_ascii=False)


def spell_scalar(data: np.ndarray) -> str:
    dtype = data.dtype.name
    if dtype == "bool":
        return str(bool(data))
    suffix = _SUFFIXES.get(dtype, f"{dtype[0]}{8 * data.itemsize}")
    if dtype not in FLOATS:
        return f"{int(data)}{suffix}"
    exact = float(data)
    # A reader goes through a double, and that second rounding can spoil the shortest digits.
    short = float(np.format_float_scientific(data.flat[0])) if dtype != "bfloat16" else exact
    return _digits(short if data.dtype.type(short) == data else exact) + suffix


def _digits(number: float) -> str:
    return repr(number).removesuffix(".0")


def spell_attribute(value: object) -> str:
    """Floats in attributes are doubles, though TVM ends them with `f`."""
    if isinstance(value, tuple | list):
        return f"[{', '.join([spell_attribute(item) for item in value])}]"
    if isinstance(value, float | np.floating):
        return _digits(float(value)) + "f"
    return json.dumps(value, ensure_ascii=False) if isinstance(value, str) else str(value)


def spell_attributes(attrs: Mapping[str, Any]) -> list[str]:
    return [f"{key}={spell_attribute(value)}" for key, value in attrs.items()]


def metadata_section(tensors: Mapping[int, np.ndarray]) -> str:
    """The section that gives `meta[relay.Constant][N]` for each N in `tensors`."""
    first = 3  # After null, the map of tables, and the table of constants.
    places = {number: first + position for position, number in enumerate(tensors)}
    empty = {"_checked_type_": "0", "span": "0", "virtual_device_": "0"}
    nodes: list[dict[str, Any]] = [
        {"type_key": ""},
        {"type_key": "Map", "keys": ["relay.Constant"], "data": [2]},
        {"type_key": "Array", "data": [places.get(n, 0) for n in range(max(tensors) + 1)]},
    ]
    for position in range(len(tensors)):
        nodes.append({"type_key": "relay.Constant", "attrs": {**empty, "data": str(position)}})
    document = {
        "root": 1,
        "nodes": nodes,
        "b64ndarrays": [base64.b64encode(encode_tensor(t)).decode() for t in tensors.values()],
        "attrs": {"tvm_version": "0.19.0"},
    }
    return "#[metadata]\n" + json.dumps(document)
