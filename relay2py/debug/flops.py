"""How much arithmetic a kernel stands for, by its operators' textbook definitions."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from typing import Any

from relay2py import ir
from relay2py.check import check
from relay2py.debug.pieces import static_kernel
from relay2py.ops import OPS, Fusion, attrs_of


def kernel_flops(call: ir.KernelCall, args: Sequence[Any]) -> int:
    """A multiply-add counts as two. Winograd's savings are not deducted."""
    function = check(ir.Module({"main": static_kernel(call, args)[0]})).functions["main"]
    bindings = function.body.bindings
    return sum(_flops(b.value, b.var.type) for b in bindings if isinstance(b.value, ir.Call))


def _size(type_: ir.Type) -> int:
    return sum(int(tensor.size) for tensor in ir.types.tensors(type_) if tensor.is_static)


def _flops(call: ir.Call, out: Any) -> int:
    if OPS[call.op].fusion in (Fusion.RESHAPE, Fusion.INJECTIVE):
        return 0
    attrs = attrs_of(call)
    types: list[Any] = [arg.type for arg in call.args]
    if re.fullmatch(r"nn\.conv[123]d_transpose", call.op):
        return 2 * _places(types[0], attrs["data_layout"]) * _size(types[1])
    if re.fullmatch(r"nn\.conv[123]d", call.op):
        return 2 * _places(out, attrs["out_layout"] or attrs["data_layout"]) * _size(types[1])
    if call.op in ("nn.dense", "nn.matmul", "nn.batch_matmul", "nn.contrib_dense_pack"):
        return 2 * _size(out) * types[0].shape[-2 if attrs.get("transpose_a") else -1]
    if call.op == "r2p.attention":
        return _attention(types[0], types[1], out)
    if "pool_size" in attrs:
        return _size(out) * math.prod(attrs["pool_size"])
    return max(map(_size, [out, *types]))


def _places(tensor: Any, layout: str) -> int:
    """Every weight is used once at each place: the product of all extents but the channels."""
    axes = re.findall(r"[A-Za-z]", layout)
    return math.prod(extent for axis, extent in zip(axes, tensor.shape) if axis not in "Cc")


def _attention(query: Any, key: Any, out: Any) -> int:
    """The scores and the weighted sum; operands are (batch, position, head, element)."""
    return 2 * key.shape[1] * (_size(query) + _size(out))
