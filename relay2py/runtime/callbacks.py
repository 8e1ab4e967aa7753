"""Calling a user's Python function with a module's values, and checking its result."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from relay2py.base.errors import RelayError
from relay2py.runtime.marshal import convert, to_tensor
from relay2py.runtime.state import State
from relay2py.runtime.tensors import Tensor, as_numpy, copy


def _read_only(tensor: Tensor, *_: Any) -> np.ndarray:
    array = as_numpy(tensor)
    array.flags.writeable = False
    return array


def torch_copy(tensor: Tensor, *_: Any) -> Any:
    """PyTorch has no read-only tensors, and the value may be a weight or have other readers."""
    from relay2py.runtime.torch_tensors import to_torch

    return to_torch(copy(tensor))


def _own_copy(value: Any, spec: Any, name: str) -> Tensor:
    """The function may keep its result, and write to it on its next call."""
    return copy(to_tensor(value.detach() if hasattr(value, "detach") else value, spec, name))


class PythonFunction:
    def __init__(self, program: State, name: str, function: Any, tensors: str) -> None:
        self.program, self.name, self.function = program, name, function
        self.wrap = torch_copy if tensors == "torch" else _read_only

    def __call__(self, *args: Any, returns: Any, line: int | None = None, attrs: Any = None) -> Any:
        result = self.function(*convert(args, object, "", self._lend), **(attrs or {}))
        try:
            return convert(result, returns, f"the result of the pyfunc {self.name}", _own_copy)
        except RelayError as error:
            located = self.program.error(error.message, line)
            located.hint = error.hint
            raise located from None

    def _lend(self, value: Any, *_: Any) -> Any:
        if not callable(value):
            return self.wrap(value)
        return through(lambda *args: value(*convert(args, object, "", _own_copy)), self._lend)


def through(function: Callable[..., Any], wrap: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *args, **named: convert(function(*args, **named), object, "the result", wrap)
