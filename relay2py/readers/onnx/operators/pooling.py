"""Pooling, and its inverse."""

from __future__ import annotations

import math

from relay2py.readers.onnx import arrays
from relay2py.readers.onnx.table import Node, converts
from relay2py.readers.onnx.windows import Ints, Window, window_of
from relay2py.readers.onnx.writer import (
    Tensor,
    is_static,
    need,
)


def _taps(x: Tensor, window: Window, ceil_mode: int, fill: float) -> tuple[Tensor, Tensor]:
    """What each window holds, along a new last axis, and where in its image each element lies."""
    places, inside = window.flat_places(x.writer, window.counts(ceil_mode))
    return inside.where(arrays.take(arrays.flatten(x, 1, 2), places, 2), fill), places


def _pooled(kind: str, x: Tensor, window: Window, ceil_mode: int, **attrs: object) -> Tensor:
    need(window.rank <= 3, "it can have three spatial axes at most")
    counts = window.counts(ceil_mode)
    result = x.call(
        f"nn.{kind}_pool{window.rank}d",
        pool_size=window.kernel,
        strides=window.strides,
        dilation=window.dilations,
        padding=window.padding,
        ceil_mode=counts != window.counts(),
        **attrs,
    )
    for axis, count in enumerate(counts, 2):  # Relay keeps a window that starts in the padding.
        result = arrays.narrow(result, axis, 0, count)
    return result


def _rounds_up(ceil_mode: int, auto_pad: str) -> int:
    """SAME pads so that the windows come out even."""
    return ceil_mode and not auto_pad.startswith("SAME")


@converts("MaxPool")
def max_pool(
    node: Node,
    x: Tensor,
    *,
    kernel_shape: Ints,
    auto_pad: str,
    strides: Ints = (),
    dilations: Ints = (),
    pads: Ints = (),
    ceil_mode: int = 0,
    storage_order: int = 0,
) -> tuple[Tensor, ...]:
    window = window_of(x.shape[2:], kernel_shape, strides, dilations, pads, auto_pad)
    w, ceil_mode = node.w, _rounds_up(ceil_mode, auto_pad)
    if is_static(*window.padding) and window.rank <= 3 and not node.wants(1):
        return (_pooled("max", x, window, ceil_mode),)
    taps, places = _taps(x, window, ceil_mode, arrays.lowest(x.dtype))
    greatest = taps.call("max", axis=(-1,), keepdims=True)
    result = greatest.reshape(*taps.shape[:-1])
    if not node.wants(1):
        return (result,)
    area = math.prod(window.sizes)
    inside = window.flat_places(w, window.counts(ceil_mode))[1]
    first = (taps.equals(greatest) & inside).where(places, area - 1).call("min", axis=(-1,))
    if storage_order:
        by_column = arrays.iota(w, area).reshape(*window.sizes[::-1])
        first = arrays.take(
            arrays.flatten(by_column.transpose(*range(window.rank)[::-1])), first, 0
        )
    images = arrays.iota(w, x.shape[0] * x.shape[1]).reshape(*x.shape[:2], *[1] * window.rank)
    return result, images * area + first


@converts("AveragePool", limits="Up to three spatial axes.")
def average_pool(
    node: Node,
    x: Tensor,
    *,
    kernel_shape: Ints,
    auto_pad: str,
    strides: Ints = (),
    dilations: Ints = (),
    pads: Ints = (),
    ceil_mode: int = 0,
    count_include_pad: int = 0,
) -> Tensor:
    window = window_of(x.shape[2:], kernel_shape, strides, dilations, pads, auto_pad)
    if is_static(*window.padding):
        return _pooled(
            "avg", x, window, _rounds_up(ceil_mode, auto_pad), count_include_pad=count_include_pad
        )
    sums = arrays.total(_taps(x, window, 0, 0)[0], -1)
    if count_include_pad:
        return sums / math.prod(window.kernel)
    return sums / arrays.total(window.flat_places(node.w, window.counts())[1].cast(x.dtype), -1)


def _p_norm(x: Tensor, p: int, axes: Ints, *, keepdims: bool) -> Tensor:
    need(p > 0, "p must be positive")
    powers = x.widened().call("abs").call("power", p)
    return arrays.total(powers, *axes, keepdims=keepdims).call("power", 1 / p).cast(x.dtype)


@converts("LpPool")
def lp_pool(
    node: Node,
    x: Tensor,
    *,
    kernel_shape: Ints,
    auto_pad: str,
    p: int,
    strides: Ints = (),
    dilations: Ints = (),
    pads: Ints = (),
    ceil_mode: int = 0,
) -> Tensor:
    window = window_of(x.shape[2:], kernel_shape, strides, dilations, pads, auto_pad)
    return _p_norm(_taps(x, window, _rounds_up(ceil_mode, auto_pad), 0)[0], p, [-1], keepdims=False)


@converts("GlobalLpPool")
def global_lp_pool(node: Node, x: Tensor, *, p: int) -> Tensor:
    need(x.rank > 2, "its input must have a spatial axis")
    return _p_norm(x, p, range(2, x.rank), keepdims=True)


@converts("GlobalAveragePool", "GlobalMaxPool")
def global_pool(node: Node, x: Tensor) -> Tensor:
    need(x.rank > 2, "its input must have a spatial axis")
    averages = "Average" in node.op
    if x.rank == 4:
        return x.call("nn.global_avg_pool2d" if averages else "nn.global_max_pool2d")
    return x.call("mean" if averages else "max", axis=tuple(range(2, x.rank)), keepdims=True)


@converts("MaxUnpool")
def max_unpool(
    node: Node,
    x: Tensor,
    indices: Tensor,
    output_shape: Tensor | None = None,
    *,
    kernel_shape: Ints,
    strides: Ints = (),
    pads: Ints = (),
) -> Tensor:
    window = window_of(x.shape[2:], kernel_shape, strides, (), pads)
    axes = zip(window.sizes, window.strides, window.kernel, window.pads)
    shape = (
        *x.shape[:2],
        *[(size - 1) * stride + taps - sum(pair) for size, stride, taps, pair in axes],
    )
    shape = node.w.dims(output_shape, signed=False) if output_shape else shape
    zeros = arrays.full(node.w, [math.prod(shape)], 0, x.dtype)
    return zeros.call("scatter_elements", arrays.flatten(indices), arrays.flatten(x)).reshape(
        *shape
    )
