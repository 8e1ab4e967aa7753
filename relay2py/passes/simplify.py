"""Remove the data movement that importers put around matrix products.

    %0 = reshape(%x, newshape=[-1, 384])
    %1 = nn.dense(%0, transpose(%w))              becomes       nn.matmul(%x, %w)
    reshape(%1, newshape=[1, 128, 64])

Transposes compose and cancel, reshapes compose and vanish, and a batch of products with one weight
becomes a single product. The one change to arithmetic is to `erf(%x / constant)` and its kin.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from relay2py import ir
from relay2py.ops import attrs_of
from relay2py.passes.matching import order_of, shape, sole_producer, viewed
from relay2py.passes.rewrite import Rewriter, Rule, rewrite


def simplify(module: ir.Module) -> ir.Module:
    def rule(rewriter: Rewriter, call: ir.Call, type_: ir.Type) -> ir.Atom | None:
        return _RULES[call.op](rewriter, call, type_) if call.op in _RULES else None

    return rewrite(module, rule)


def _reshape(rewriter: Rewriter, call: ir.Call, type_: ir.TensorType) -> ir.Atom | None:
    data = call.args[0]
    if shape(data) == type_.shape or rewriter.producer(data, "reshape"):
        return viewed(rewriter, data, type_.shape)
    product = sole_producer(rewriter, data, "nn.dense", "nn.matmul")
    if product is None or product.attrs.get("transpose_a") or shape(data)[-1:] != type_.shape[-1:]:
        return None
    if math.prod(shape(data)[:-1]) != math.prod(type_.shape[:-1]):
        return None
    rows, weight = product.args
    rewriter.absorb(data)
    rows = viewed(rewriter, rows, (*type_.shape[:-1], shape(rows)[-1]))
    return rewriter.call(product.op, rows, weight, **product.attrs)


def transposed(rewriter: Rewriter, data: ir.Atom, order: Sequence[int]) -> Any:
    """`transpose(data, order)`, or a view where only axes of extent 1 move."""
    moved = [axis for axis in order if shape(data)[axis] != 1]
    if moved == sorted(moved):
        return viewed(rewriter, data, [shape(data)[axis] for axis in order])
    return rewriter.call("transpose", data, axes=tuple(order))


def _transpose(rewriter: Rewriter, call: ir.Call, _: ir.TensorType) -> ir.Atom | None:
    data, order = call.args[0], order_of(call)
    if earlier := rewriter.producer(data, "transpose"):
        first = order_of(earlier)
        return transposed(rewriter, earlier.args[0], [first[axis] for axis in order])
    moved = [axis for axis in order if shape(data)[axis] != 1]
    return transposed(rewriter, data, order) if moved == sorted(moved) else None


def _take(rewriter: Rewriter, call: ir.Call, _: ir.TensorType) -> ir.Atom | None:
    """Pick a slice before a transpose and not after, as of a joint query, key and value."""
    (data, position), attrs = call.args, attrs_of(call)
    earlier = rewriter.producer(data, "transpose")
    if earlier is None or shape(position) or attrs["axis"] is None or attrs["batch_dims"]:
        return None
    if not isinstance(position, ir.Constant):
        return None
    order = order_of(earlier)
    taken = order[attrs["axis"]]
    part = rewriter.call("take", earlier.args[0], position, **{**call.attrs, "axis": taken})
    return transposed(rewriter, part, [axis - (axis > taken) for axis in order if axis != taken])


def _product(rewriter: Rewriter, call: ir.Call, type_: ir.TensorType) -> ir.Atom | None:
    attrs = {"transpose_a": False, "transpose_b": True, **attrs_of(call)}
    a, transpose_a = _untransposed(rewriter, call.args[0], attrs["transpose_a"], call.op)
    b, transpose_b = _untransposed(rewriter, call.args[1], attrs["transpose_b"], call.op)
    batched = call.op == "nn.batch_matmul"
    if batched and not transpose_a and shape(a)[0] == type_.shape[0]:
        weight = _only_matrix(rewriter, b)
        b, batched = (b, True) if weight is None else (weight, False)
    if a is call.args[0] and b is call.args[1]:
        return None
    kept = {name: value for name, value in call.attrs.items() if name in ("units", "out_dtype")}
    if not batched and not transpose_a and transpose_b:
        return rewriter.call("nn.dense", a, b, **kept)
    op = "nn.batch_matmul" if batched else "nn.matmul"
    return rewriter.call(op, a, b, **kept, transpose_a=transpose_a, transpose_b=transpose_b)


def _untransposed(rewriter: Rewriter, matrix: ir.Atom, flag: bool, op: str) -> tuple[Any, bool]:
    """An operand and its flag, with an exchange of its last two axes moved into the flag."""
    swap = (0, 2, 1) if op == "nn.batch_matmul" else (1, 0)
    earlier = rewriter.producer(matrix, "transpose")
    if earlier is None or order_of(earlier) != swap:
        return matrix, flag
    rewriter.absorb(matrix)
    return earlier.args[0], not flag


def _only_matrix(rewriter: Rewriter, stack: ir.Atom) -> ir.Atom | None:
    """The matrix that a stack holds copies of."""
    matrix = shape(stack)[1:]
    if isinstance(stack, ir.Constant) and stack.data.size:
        first = stack.data[0].tobytes()
        same = all(other.tobytes() == first for other in stack.data[1:])
        return ir.Constant(stack.data[0], stack.name) if same else None
    if spread := rewriter.producer(stack, "broadcast_to"):
        stack = spread.args[0]
    return viewed(rewriter, stack, matrix) if shape(stack) in (matrix, (1, *matrix)) else None


def _smooth_function(rewriter: Rewriter, call: ir.Call, type_: ir.TensorType) -> ir.Atom | None:
    """Multiply by a reciprocal. Not elsewhere: in `floor(%x / 3)`, the last bit is a whole unit."""
    quotient = sole_producer(rewriter, call.args[0], "divide")
    if quotient is None or type_.dtype not in ("float32", "float64"):
        return None
    data, divisor = quotient.args
    if not isinstance(divisor, ir.Constant) or divisor.data.ndim:
        return None
    if not 1e-30 < abs(divisor.data.item()) < 1e30:
        return None
    rewriter.absorb(call.args[0])
    reciprocal = ir.Constant(np.asarray(1 / divisor.data.item(), type_.dtype))
    return rewriter.call(call.op, rewriter.call("multiply", data, reciprocal), **call.attrs)


_RULES: dict[str, Rule] = {
    "reshape": _reshape,
    "transpose": _transpose,
    "take": _take,
    **dict.fromkeys(("nn.dense", "nn.matmul", "nn.batch_matmul"), _product),
    **dict.fromkeys(("erf", "tanh", "sigmoid", "nn.softmax"), _smooth_function),
}
