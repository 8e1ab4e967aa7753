"""How much arithmetic a kernel stands for, by its operators' cost rules."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from relay2py import ir
from relay2py.check import check
from relay2py.debug.pieces import static_kernel
from relay2py.ops.table import cost_of


def kernel_flops(call: ir.KernelCall, args: Sequence[Any]) -> int:
    """A multiply-add counts as two. Winograd's savings are not deducted."""
    function = check(ir.Module({"main": static_kernel(call, args)[0]})).functions["main"]
    bindings = function.body.bindings
    return sum(cost_of(b.value, b.var.type) for b in bindings if isinstance(b.value, ir.Call))
