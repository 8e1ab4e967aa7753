"""Grey-scale dilation: a depthwise convolution that adds for a product and takes the maximum."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from relay2py.ir import TensorType
from relay2py.ops import arith, kit
from relay2py.ops.attributes import DType, Ints
from relay2py.ops.kit import Expr, Extent, Tensor
from relay2py.ops.layouts import parse_layout
from relay2py.ops.nn import sums
from relay2py.ops.nn.conv import Conv, padded_reader
from relay2py.ops.nn.window import Slide, make_slides, require_fit
from relay2py.ops.table import Fusion, define_op, require


def _geometry(data: Sequence[Extent], weight: Sequence[Extent], **attrs: Any) -> Conv:
    layout = parse_layout(attrs["data_layout"], "NCHW", "data_layout")
    kernel_layout = parse_layout(attrs["kernel_layout"], "IHW", "kernel_layout")
    batch, channels, *sizes = layout.logical_shape(data)
    own, *taps = kernel_layout.logical_shape(weight, 1)
    message = f"the data has {channels} channels, but the weight has {own}"
    require(kit.equal(channels, own), message, arg=1)
    slides = make_slides(sizes, taps, attrs["strides"], attrs["padding"], attrs["dilations"])
    require_fit(slides)
    return Conv(batch, channels, channels, channels, slides, layout, kernel_layout, layout)


def dilation2d_type(
    data: TensorType,
    weight: TensorType,
    *,
    strides: Ints = (1, 1),
    padding: Ints = (0, 0),
    dilations: Ints = (1, 1),
    data_layout: str = "NCHW",
    kernel_layout: str = "IHW",
    out_dtype: DType = "",
) -> TensorType:
    window = {"strides": strides, "padding": padding, "dilations": dilations}
    layouts = {"data_layout": data_layout, "kernel_layout": kernel_layout}
    shape = _geometry(data.shape, weight.shape, **window, **layouts).out_shape
    return TensorType(shape, out_dtype or data.dtype)


def dilation2d_compute(out: TensorType, data: Tensor, weight: Tensor, **attrs: Any) -> Tensor:
    """The padding is zeros, as in Relay, and so can be the maximum."""
    conv = _geometry(kit.shape_of(data), kit.shape_of(weight), **attrs)
    read = padded_reader(data, conv.data_layout, conv.slides)

    def element(n: Expr, channel: Expr, *places: Expr) -> Expr:
        def term(*taps: Expr) -> Expr:
            value = read(n, channel, *map(Slide.offset, conv.slides, places, taps))
            lift = conv.kernel_layout.reader(weight)(channel, *taps)
            return arith.add(arith.cast(value, out.dtype), arith.cast(lift, out.dtype))

        return sums.greatest(conv.taps, term)

    return conv.out_layout.compute(conv.logical_out, element, "dilation")


define_op("image.dilation2d", dilation2d_type, dilation2d_compute, fusion=Fusion.ANCHOR)
