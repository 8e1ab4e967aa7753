"""Tensors to and from PyTorch, over the same memory. Importing this imports PyTorch."""

from __future__ import annotations

from typing import Any

from relay2py.base.extras import import_extra
from relay2py.runtime.tensors import Tensor

torch = import_extra("torch", "working with PyTorch's tensors")


def to_torch(tensor: Tensor) -> Any:
    # Given the tensor itself, PyTorch first asks about devices and streams, which takes longer.
    return torch.from_dlpack(tensor.__dlpack__())
