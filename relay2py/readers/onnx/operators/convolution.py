"""Convolutions, in floats and in integers."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from dataclasses import replace

from relay2py.ir import Dim, dims
from relay2py.readers.onnx import arrays
from relay2py.readers.onnx.quantities import (
    Quantised,
    integer_product,
    quantised,
    saturated,
    scaled,
    source_of,
)
from relay2py.readers.onnx.table import Node, converts
from relay2py.readers.onnx.windows import Ints, Window, split_evenly, window_of
from relay2py.readers.onnx.writer import (
    Operand,
    Tensor,
    is_static,
    need,
)

_LIMITS = "Up to three spatial axes."


def _window(x: Tensor, weight: Tensor, kernel_shape: Ints, *given: Ints, auto_pad: str) -> Window:
    need(x.rank == weight.rank <= 5, "its data and weight must have one rank, of 5 at most")
    kernel = weight.shape[2:]
    fits = not kernel_shape or not is_static(*kernel) or tuple(kernel_shape) == kernel
    need(fits, f"kernel_shape={list(kernel_shape)} is not the shape of its weight")
    strides, dilations, pads = given
    return window_of(x.shape[2:], kernel_shape or kernel, strides, dilations, pads, auto_pad)


def _attributes(window: Window, group: int) -> dict[str, object]:
    """Padding that depends on the input's extents is left to `_padded`."""
    padding = window.padding if is_static(*window.padding) else (0,)
    return {
        "strides": window.strides,
        "dilation": window.dilations,
        "padding": padding,
        "groups": group,
    }


def _padded(x: Tensor, window: Window, value: Operand = 0) -> Tensor:
    return x if is_static(*window.padding) else arrays.pad(x, window.pads, value)


def _biased(x: Tensor, bias: Tensor | None) -> Tensor:
    return x + bias.reshape(1, bias.size, *[1] * (x.rank - 2)) if bias else x


def _integer_conv(x: Quantised, weight: Quantised, window: Window, group: int) -> Tensor:
    need(x.is_per_tensor, "its data must have one scale and one zero point")
    if window.rank == 1:  # `qnn` has only two spatial axes, so this becomes one row.
        x, weight = (replace(q, steps=arrays.unsqueeze(q.steps, 2)) for q in (x, weight))
        lists = [(1, *values) for values in (window.kernel, window.strides, window.dilations)]
        row = Window((1, *window.sizes), lists[0], lists[1], lists[2], ((0, 0), *window.pads))
        sums = _integer_conv(x, weight, row, group)
        return sums.reshape(*arrays.replaced(sums.shape, 2))
    attrs = _attributes(window, group)
    if window.rank == 2:
        steps = _padded(x.steps, window, x.zero)
        return integer_product("conv2d", replace(x, steps=steps), weight, **attrs)
    data, taps = (q.steps.cast("int32") - arrays.along(q.zero, 0, 5) for q in (x, weight))
    return _padded(data, window).call("nn.conv3d", taps, **attrs)


@converts("Conv", limits=_LIMITS)
def conv(
    node: Node,
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    auto_pad: str,
    group: int,
    kernel_shape: Ints = (),
    strides: Ints = (),
    dilations: Ints = (),
    pads: Ints = (),
) -> Tensor:
    window = _window(x, weight, kernel_shape, strides, dilations, pads, auto_pad=auto_pad)
    a, b = source_of(x), source_of(weight)
    if a and b and a.is_per_tensor and b.varies_only_along(0):
        return _biased(scaled(_integer_conv(a, b, window, group), a.scale * b.scale, 1), bias)
    result = _padded(x, window).call(f"nn.conv{window.rank}d", weight, **_attributes(window, group))
    return _biased(result, bias)


@converts("ConvInteger", limits=_LIMITS)
def conv_integer(
    node: Node,
    x: Tensor,
    weight: Tensor,
    x_zero: Tensor | None = None,
    weight_zero: Tensor | None = None,
    *,
    auto_pad: str,
    group: int,
    kernel_shape: Ints = (),
    strides: Ints = (),
    dilations: Ints = (),
    pads: Ints = (),
) -> Tensor:
    window = _window(x, weight, kernel_shape, strides, dilations, pads, auto_pad=auto_pad)
    return _integer_conv(
        quantised(x, None, x_zero), quantised(weight, None, weight_zero), window, group
    )


@converts("QLinearConv", limits=_LIMITS)
def qlinear_conv(
    node: Node,
    *inputs: Tensor,
    auto_pad: str,
    group: int,
    kernel_shape: Ints = (),
    strides: Ints = (),
    dilations: Ints = (),
    pads: Ints = (),
) -> Tensor:
    x, weight = (
        quantised(inputs[0], inputs[1], inputs[2]),
        quantised(inputs[3], inputs[4], inputs[5]),
    )
    scale, zero, *bias = inputs[6:]
    window = _window(
        x.steps, weight.steps, kernel_shape, strides, dilations, pads, auto_pad=auto_pad
    )
    sums = _biased(_integer_conv(x, weight, window, group), bias[0] if bias else None)
    return saturated(scaled(sums, x.scale * weight.scale / scale.reshape(), 1), zero, zero.dtype)


@converts("ConvTranspose", limits=_LIMITS)
def conv_transpose(
    node: Node,
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    auto_pad: str,
    group: int,
    kernel_shape: Ints = (),
    strides: Ints = (),
    dilations: Ints = (),
    pads: Ints = (),
    output_padding: Ints = (),
    output_shape: Ints = (),
) -> Tensor:
    window = _window(x, weight, kernel_shape, strides, dilations, pads, auto_pad=auto_pad)
    extra = tuple(output_padding) or (0,) * window.rank
    wanted: Sequence[Dim] = output_shape[-window.rank :]
    if not wanted and auto_pad.startswith("SAME"):
        wanted = [size * stride for size, stride in zip(window.sizes, window.strides)]
    need(
        len(extra) == window.rank and len(wanted) in (0, window.rank), "its lists differ in length"
    )
    cuts = list(window.pads)
    for axis, target in enumerate(wanted):
        whole = (window.sizes[axis] - 1) * window.strides[axis] + window.spans[axis] + extra[axis]
        before, after = split_evenly(dims.maximum(whole - target, 0), auto_pad)
        cuts[axis] = before, after + dims.minimum(whole - target, 0) * bool(output_shape)
    direct = all((cut >= 0) == 1 and is_static(cut) for pair in cuts for cut in pair)
    direct = direct and all(map(operator.lt, extra, window.strides))
    op = f"nn.conv{window.rank}d_transpose"
    if direct:
        attrs = _attributes(replace(window, pads=tuple(cuts)), group)
        return _biased(x.call(op, weight, **attrs, output_padding=extra), bias)
    uncut = x.call(
        op, weight, **_attributes(replace(window, pads=((0, 0),)), group) | {"padding": (0,)}
    )
    widths = [(-before, more - after) for (before, after), more in zip(cuts, extra)]
    return _biased(arrays.pad(uncut, widths), bias)


@converts("Col2Im", limits="`block_shape` is constant.")
def col2im(
    node: Node,
    x: Tensor,
    image_shape: Tensor,
    block_shape: Tensor,
    *,
    strides: Ints = (),
    dilations: Ints = (),
    pads: Ints = (),
) -> Tensor:
    w, sizes = node.w, node.w.dims(image_shape, signed=False)
    window = window_of(sizes, w.ints(block_shape, "block_shape"), strides, dilations, pads)
    need(x.rank == 3, "its input must have 3 axes")
    taps = math.prod(window.kernel)
    leading = x.shape[0], x.shape[1] // taps
    places, inside = (
        arrays.flatten(arrays.move_axis(p, -1, 0)) for p in window.flat_places(w, window.counts())
    )
    values = inside.where(x.reshape(*leading, places.size), 0)
    image = arrays.full(w, (*leading, math.prod(sizes)), 0, x.dtype)
    summed = image.call(
        "scatter_elements", arrays.expand(places, values.shape), values, axis=2, reduction="add"
    )
    return summed.reshape(*leading, *sizes)
