"""Matrix products."""

from __future__ import annotations

from relay2py import ir
from relay2py.readers.onnx import arrays
from relay2py.readers.onnx.quantities import Quantised, real_matmul, source_of
from relay2py.readers.onnx.table import Node, converts
from relay2py.readers.onnx.writer import (
    Tensor,
    need,
)


def _in_integers(a: Quantised | None, b: Quantised | None) -> Tensor | None:
    """The product of two dequantised tensors, if their scales can be applied after it."""
    if a and b and a.is_per_tensor and b.steps.rank == 2 and b.varies_only_along(1):
        return real_matmul(a, b)
    return None


@converts("MatMul")
def matmul(node: Node, a: Tensor, b: Tensor) -> Tensor:
    return _in_integers(source_of(a), source_of(b)) or arrays.matmul(a, b)


@converts("Gemm")
def gemm(
    node: Node,
    a: Tensor,
    b: Tensor,
    c: Tensor | None = None,
    *,
    alpha: float,
    beta: float,
    transA: int,
    transB: int,
) -> Tensor:
    need(a.rank == b.rank == 2, "its first two inputs must be matrices")
    left, right = (
        source.transposed(1, 0) if source and flag else source
        for source, flag in ((source_of(a), transA), (source_of(b), transB))
    )
    product = _in_integers(left, right)
    if product is None:
        a = a.transpose(1, 0) if transA else a
        product = a.call("nn.dense", b) if transB else arrays.matmul(a, b)
    whole = a.dtype in ir.FLOATS or (alpha.is_integer() and beta.is_integer())
    need(whole, "for integers, alpha and beta must be whole")
    product = product if alpha == 1 else product * alpha
    return product if c is None or beta == 0 else product + (c if beta == 1 else c * beta)


@converts("Einsum")
def einsum(node: Node, *operands: Tensor, equation: str) -> Tensor:
    return node.w.call("einsum", operands, equation=equation.replace(" ", ""))


@converts("Det", limits="The size of the matrices is fixed.")
def det(node: Node, x: Tensor) -> Tensor:
    """By elimination, each time with the row whose first element is the largest."""
    need(x.rank >= 2 and x.shape[-1] == x.shape[-2], "its input must hold square matrices")
    rest = arrays.flatten(x.widened(), x.rank - 2, x.rank - 1)
    result = arrays.full(node.w, rest.shape[:1], 1, rest.dtype)
    for size in range(int(x.shape[-1]), 0, -1):
        best = arrays.take(rest, 0, 2).call("abs").call("argmax", axis=(1,), keepdims=True)
        row = rest.call("take", best, axis=1, batch_dims=1)
        pivot = arrays.narrow(row, 2, 0, 1)
        odd = arrays.flatten(best).call("bitwise_and", 1).equals(1)
        result = odd.where(-result, result) * arrays.flatten(pivot)
        if size > 1:
            places = arrays.iota(node.w, size - 1, "int32")
            others = rest.call(
                "take", places + (places >= best).cast("int32"), axis=1, batch_dims=1
            )
            factors = arrays.narrow(others, 2, 0, 1) / pivot.equals(0).where(1, pivot)
            rest = arrays.narrow(others - factors * row, 2, 1, size - 1)
    return result.reshape(*x.shape[:-2]).cast(x.dtype)
