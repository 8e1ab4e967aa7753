"""Attention in the form that is fused into one kernel. Rarer forms take ONNX's function body."""

from __future__ import annotations

import math

from relay2py.ir import Dim
from relay2py.readers.onnx import arrays
from relay2py.readers.onnx.table import Node, converts
from relay2py.readers.onnx.writer import (
    Tensor,
    is_static,
    need,
)


def _heads(x: Tensor, count: int) -> Tensor:
    """As (batch, heads, sequence, size)."""
    if x.rank == 4:
        return x
    need(x.rank == 3 and count > 0, "inputs of 3 axes need q_num_heads and kv_num_heads")
    return x.reshape(*x.shape[:2], count, x.shape[2] // count).transpose(0, 2, 1, 3)


def _shared(x: Tensor, heads: Dim) -> Tensor:
    batch, own, *matrix = x.shape
    if own == heads:
        return x
    return arrays.expand(arrays.unsqueeze(x, 2), (heads // own, 1, 1)).reshape(
        batch, heads, *matrix
    )


def _bias(mask: Tensor, keys: Dim, dtype: str) -> Tensor:
    """Keys beyond the end of a mask are hidden."""
    bias = (
        mask.where(mask.writer.constant(0, dtype), -math.inf)
        if mask.dtype == "bool"
        else mask.cast(dtype)
    )
    padded = arrays.pad(bias, [(0, keys - bias.shape[-1])], -math.inf)
    return padded.reshape(*bias.shape[:-1], keys)


@converts("Attention")
def attention(
    node: Node,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None = None,
    past_key: Tensor | None = None,
    past_value: Tensor | None = None,
    lengths: Tensor | None = None,
    *,
    is_causal: int,
    softcap: float,
    qk_matmul_output_mode: int,
    scale: float | None = None,
    q_num_heads: int = 0,
    kv_num_heads: int = 0,
    softmax_precision: int = 0,
    left_window_size: int = -1,
    right_window_size: int = -1,
) -> tuple[Tensor, ...] | None:
    need(query.rank == key.rank == value.rank in (3, 4), "its inputs must all have 3 axes, or 4")
    windowed = (left_window_size, right_window_size) != (-1, -1)
    is_single = query.dtype == value.dtype == "float32" and softmax_precision in (0, 1)
    if (
        lengths
        or softcap
        or windowed
        or node.wants(3)
        or not is_single
        or not is_static(query.shape[-1])
    ):
        return None
    w, q = node.w, _heads(query, q_num_heads)
    k, v = (
        arrays.concatenate([part for part in (past, _heads(x, kv_num_heads)) if part], 2)
        for past, x in ((past_key, key), (past_value, value))
    )
    heads, queries, keys = q.shape[1], q.shape[2], k.shape[2]
    scores = arrays.matmul(q, _shared(k, heads).transpose(0, 1, 3, 2))
    scores *= int(q.shape[3]) ** -0.5 if scale is None else scale
    if mask and mask.shape[-1:] == (1,) and node.version < 24:
        mask = arrays.expand(mask, (keys,))
    bias = _bias(mask, keys, q.dtype) if mask else None
    if is_causal:
        latest = arrays.unsqueeze(arrays.iota(w, queries), 1) + (
            past_key.shape[2] if past_key else 0
        )
        causal = _bias(arrays.iota(w, keys) <= latest, keys, q.dtype)
        bias = bias + causal if bias else causal
    result = arrays.matmul(
        (scores + bias if bias else scores).call("nn.softmax"), _shared(v, heads)
    )
    if mask and bias:  # A query that may see no key gives zeros.
        result = bias.call("max", axis=(-1,), keepdims=True).equals(-math.inf).where(0, result)
    return arrays.flatten(result.transpose(0, 2, 1, 3), 1, 2) if query.rank == 3 else result, k, v
