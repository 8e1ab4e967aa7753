"""Convolution in one to three dimensions, in any layout."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Unpack

from relay2py.ir import TensorType
from relay2py.ops import kit
from relay2py.ops.attributes import DType, Ints
from relay2py.ops.channels import Mover, layout_names
from relay2py.ops.kit import Expr, Extent, Tensor
from relay2py.ops.layouts import Layout, parse_layout, spatial_letters
from relay2py.ops.lazy import tirx
from relay2py.ops.nn import sums
from relay2py.ops.nn.window import Slide, make_slides, padded, per_axis, require_fit
from relay2py.ops.positions import all_inside, split_index
from relay2py.ops.table import Fusion, Operand, Rule, Traits, define_op, require, run_rule


@dataclass(frozen=True)
class Conv:
    """A convolution's extents. Logical indices are (N, C, *spatial) and (O, I, *spatial)."""

    batch: Extent
    in_channels: Extent
    out_channels: Extent
    groups: int
    slides: tuple[Slide, ...]
    data_layout: Layout
    kernel_layout: Layout
    out_layout: Layout
    # A depthwise weight may be (in_channels, multiplier, ...) in place of (out_channels, 1, ...).
    by_multiplier: bool = False

    @property
    def in_per_group(self) -> Extent:
        return self.in_channels // self.groups

    @property
    def out_per_group(self) -> Extent:
        return self.out_channels // self.groups

    @property
    def taps(self) -> tuple[Extent, ...]:
        return tuple(slide.taps for slide in self.slides)

    @property
    def logical_out(self) -> tuple[Extent, ...]:
        return (self.batch, self.out_channels, *[slide.out for slide in self.slides])

    @property
    def out_shape(self) -> tuple[Extent, ...]:
        return self.out_layout.stored_shape(self.logical_out)

    def in_channel(self, out_channel: Expr, within_group: Expr) -> Expr:
        if self.groups == 1:
            return within_group
        return split_index(out_channel, self.out_per_group)[0] * self.in_per_group + within_group

    def weight_index(self, out_channel: Expr, within_group: Expr, *taps: Expr) -> tuple[Expr, ...]:
        """The stored index of a weight, whichever of Relay's shapes the tensor has."""
        head: tuple[Expr, ...] = (out_channel, within_group)
        if self.by_multiplier or "G" in self.kernel_layout.order:
            head = split_index(out_channel, self.out_per_group)
            head += () if self.by_multiplier else (within_group,)
        return self.kernel_layout.stored_index((*head, *taps))


def conv_layouts(rank: int, attrs: dict[str, Any], channels: str = "OI") -> tuple[Layout, ...]:
    """The layouts of the data, the weight and the result. A weight may have a group axis, G."""
    space, data, kernel = spatial_letters(rank), attrs["data_layout"], attrs["kernel_layout"]
    return (
        parse_layout(data, f"NC{space}", "data_layout"),
        parse_layout(kernel, "G" * ("G" in kernel) + channels + space, "kernel_layout"),
        parse_layout(attrs.get("out_layout") or data, f"NC{space}", "out_layout"),
    )


def weight_extents(
    shape: Sequence[Extent], layout: Layout, attrs: dict[str, Any], arg: int = 1
) -> tuple[Extent, ...]:
    """A weight's two channel extents, with any group axis merged into the first, then its taps."""
    groups, extents = attrs["groups"], layout.logical_shape(shape, arg)
    require(groups >= 1, f"groups must be at least 1, not {groups}")
    if "G" in layout.order:
        message = f"the weight has {extents[0]} groups, but groups={groups}"
        require(kit.equal(extents[0], groups), message, arg=arg)
        extents = (extents[1] * groups, *extents[2:])
    if attrs["kernel_size"] is not None:
        taps = extents[2:]
        for own, wanted in zip(taps, per_axis(attrs["kernel_size"], len(taps), "kernel_size")):
            message = f"kernel_size={list(attrs['kernel_size'])}, but the weight has {list(taps)}"
            require(kit.equal(own, wanted), message, arg=arg)
    return extents


def require_channels(found: Extent, channels: int | None, arg: int = 1) -> None:
    if channels is not None:
        message = f"channels={channels}, but the weight gives {found} output channels"
        require(kit.equal(found, channels), message, arg=arg)


def conv_geometry(
    rank: int, data: Sequence[Extent], weight: Sequence[Extent], weight_arg: int = 1, **attrs: Any
) -> Conv:
    """Check the shapes of the data and the weight against all of a convolution's attributes."""
    data_layout, kernel_layout, out_layout = conv_layouts(rank, attrs)
    batch, in_channels, *sizes = data_layout.logical_shape(data)
    out_channels, per_group, *taps = weight_extents(weight, kernel_layout, attrs, weight_arg)
    groups, channels = attrs["groups"], attrs["channels"]
    by_multiplier = groups > 1 and channels not in (None, groups) and kit.same(out_channels, groups)
    if by_multiplier:
        out_channels, per_group = out_channels * per_group, 1
    require_channels(out_channels, channels, weight_arg)
    require(
        kit.equal(in_channels, per_group * groups),
        f"the data has {in_channels} channels in layout {data_layout.text}, but the weight takes"
        f" {per_group}" + (f" in each of {groups} groups" if groups > 1 else ""),
        arg=weight_arg,
    )
    message = f"{out_channels} output channels do not divide into {groups} groups"
    require(kit.equal(out_channels % groups, 0), message, arg=weight_arg)
    slides = make_slides(sizes, taps, attrs["strides"], attrs["padding"], attrs["dilation"])
    require_fit(slides)
    layouts = data_layout, kernel_layout, out_layout
    return Conv(batch, per_group * groups, out_channels, groups, slides, *layouts, by_multiplier)


def padded_reader(data: Tensor, layout: Layout, slides: Sequence[Slide]) -> Callable[..., Expr]:
    """A function from (n, c, *offsets) to the elements of zero-padded data."""
    space, zero = layout.order[2:], kit.const(0, str(data.dtype))
    if all(layout.block(letter) == 1 for letter in space):
        return layout.reader(padded(data, [layout.position(s) for s in space], slides, zero))

    def read(n: Expr, channel: Expr, *offsets: Expr) -> Expr:
        at = [offset - slide.before for offset, slide in zip(offsets, slides)]
        within = all_inside(at, [slide.size for slide in slides])
        return tirx.if_then_else(within, layout.reader(data)(n, channel, *at), zero)

    return read


def convolve(conv: Conv, data: Tensor, weight: Callable[..., Expr], dtype: str) -> Tensor:
    """The result, given `weight(out_channel, channel_within_group, *taps)`."""
    read = padded_reader(data, conv.data_layout, conv.slides)

    def element(n: Expr, out_channel: Expr, *places: Expr) -> Expr:
        def term(channel: Expr, *taps: Expr) -> Expr:
            offsets = map(Slide.offset, conv.slides, places, taps)
            value = read(n, conv.in_channel(out_channel, channel), *offsets)
            return sums.product(value, weight(out_channel, channel, *taps), dtype)

        return sums.total([conv.in_per_group, *conv.taps], term)

    return sums.narrowed(conv.out_layout.compute(conv.logical_out, element, "conv"), dtype)


def conv_type_rule(rank: int) -> Rule:
    space, unpadded = spatial_letters(rank), (0,) * max(rank, 2)

    def conv_type(
        data: TensorType,
        weight: TensorType,
        *,
        strides: Ints = (1,) * rank,
        padding: Ints = unpadded,
        dilation: Ints = (1,) * rank,
        groups: int = 1,
        channels: int | None = None,
        kernel_size: Ints | None = None,
        data_layout: str = f"NC{space}",
        kernel_layout: str = f"OI{space}",
        out_layout: str = "",
        out_dtype: DType = "",
    ) -> TensorType:
        conv = conv_geometry(
            rank,
            data.shape,
            weight.shape,
            strides=strides,
            padding=padding,
            dilation=dilation,
            groups=groups,
            channels=channels,
            kernel_size=kernel_size,
            data_layout=data_layout,
            kernel_layout=kernel_layout,
            out_layout=out_layout,
        )
        return TensorType(conv.out_shape, sums.result_dtype(data, out_dtype))

    return conv_type


def conv_compute_rule(rank: int) -> Rule:
    def conv_compute(out: TensorType, data: Tensor, weight: Tensor, **attrs: Any) -> Tensor:
        conv = conv_geometry(rank, kit.shape_of(data), kit.shape_of(weight), **attrs)
        return convolve(conv, data, lambda *at: weight(*conv.weight_index(*at)), out.dtype)

    return conv_compute


def weight_type(
    rank: int, data: TensorType | None, attrs: dict[str, Any], *, transposed: bool = False
) -> TensorType | None:
    """The weight that `channels` and `kernel_size` call for, if they are given."""
    groups, channels = attrs["groups"], attrs["channels"]
    if data is None or channels is None or attrs["kernel_size"] is None:
        return None
    require(groups >= 1 and channels >= 0, f"groups={groups} or channels={channels} is too small")
    data_layout, kernel_layout, _ = conv_layouts(rank, attrs, "IO" if transposed else "OI")
    whole, split = channels, data_layout.logical_shape(data.shape)[1]
    if transposed:
        whole, split = split, whole
    head = (groups, whole // groups) if "G" in kernel_layout.order else (whole,)
    logical = (*head, split // groups, *per_axis(attrs["kernel_size"], rank, "kernel_size"))
    return TensorType(kernel_layout.stored_shape(logical), data.dtype)


def conv_infer_rule(rank: int, *, transposed: bool = False) -> Rule:
    def conv_args(data: TensorType | None, weight: TensorType | None, **attrs: Any) -> tuple:
        return data, weight or weight_type(rank, data, attrs, transposed=transposed)

    return conv_args


def conv_layout(
    mover: Mover, data: Operand, weight: Operand, *, data_layout: str, out_layout: str
) -> Operand | None:
    """A convolution starts a channels-last region, whatever the layout of what it reads."""
    first, last = layout_names(rank := data.type.rank)
    if data_layout != first or out_layout not in ("", first):
        return None
    if mover.is_worth_moving(data):
        result = mover.call(mover.moved(data, rank), weight, data_layout=last, out_layout="")
    else:  # Its kernel makes a padded copy anyway, and can transpose on the way.
        result = mover.call(data, weight, out_layout=last)
    return mover.restored(result)


def output_channel_axes(
    weight: TensorType, *, data_layout: str, kernel_layout: str, out_layout: str
) -> tuple[int, list[int]] | None:
    out, kernel = parse_layout(out_layout or data_layout), parse_layout(kernel_layout)
    if out.is_blocked or kernel.is_blocked or "G" in kernel.order:
        return None
    return out.position("C"), [kernel.position("O")]


def conv_channel_axes(
    weight: TensorType, *, groups: int, channels: int | None, **attrs: Any
) -> tuple[int, list[int]] | None:
    if (found := run_rule(output_channel_axes, [weight], attrs)) is None:
        return None
    in_result, (outputs,) = found
    # A depthwise weight may count its outputs as (input channel, multiplier).
    if weight.shape[outputs] == groups > 1 and channels not in (None, groups):
        return in_result, [outputs, parse_layout(attrs["kernel_layout"]).position("I")]
    return found


def pixel_count(image: TensorType, layout: str) -> Extent:
    """The product of all extents but those of the channels."""
    pairs = zip(parse_layout(layout).axes, image.shape)
    return math.prod(extent for axis, extent in pairs if axis.letter != "C")


def conv_cost(
    out: TensorType, data: TensorType, weight: TensorType, *, data_layout: str, out_layout: str
) -> Extent:
    """Each weight is used once for each pixel of the result."""
    return 2 * pixel_count(out, out_layout or data_layout) * weight.size


def _define(name: str, rank: int, **traits: Unpack[Traits]) -> None:
    traits.update({"fusion": Fusion.ANCHOR, "infer_args": conv_infer_rule(rank), "cost": conv_cost})
    define_op(name, conv_type_rule(rank), conv_compute_rule(rank), **traits)


for _rank in (1, 2, 3):
    _define(f"nn.conv{_rank}d", _rank, layout=conv_layout, channel_axes=conv_channel_axes)
# These differ from nn.conv2d only in the schedules that TVM gave them.
_define("nn.contrib_conv2d_NCHWc", 2)
_define("nn.contrib_depthwise_conv2d_NCHWc", 2)
