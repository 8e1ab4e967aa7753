"""Transposed convolution in one to three dimensions.

With stride s, the outputs whose positions are equal modulo s (a phase) use every s-th tap and no
others. So each phase is an ordinary convolution of the input, with no zeros inserted into it.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from relay2py.ir import TensorType
from relay2py.ops import kit
from relay2py.ops.attributes import Ints
from relay2py.ops.kit import Expr, Extent, Tensor
from relay2py.ops.layouts import Layout, parse_layout, spatial_letters
from relay2py.ops.lazy import tirx
from relay2py.ops.nn import conv, sums
from relay2py.ops.nn.window import Slide, make_slides, per_axis, require_fit
from relay2py.ops.positions import split_index
from relay2py.ops.signatures import with_attributes_of
from relay2py.ops.table import Fusion, define_op, require


@dataclass(frozen=True)
class Transposed:
    """`phases` gives channel `c * count + p` for phase `p` of output channel `c`."""

    phases: conv.Conv
    slides: tuple[Slide, ...]  # As the attributes give them: the padding is cut from the result.
    logical_out: tuple[Extent, ...]
    out_layout: Layout

    @property
    def count(self) -> int:
        return math.prod(slide.stride for slide in self.slides)

    @property
    def out_shape(self) -> tuple[Extent, ...]:
        return self.out_layout.stored_shape(self.logical_out)

    def phase_weight(self, weight: Tensor, channel: Expr, within: Expr, *steps: Expr) -> Expr:
        """An element of the (O, I, *spatial) weight of `phases`."""
        taps: list[Expr] = []
        real, phase = [], channel % self.count
        for slide, own, step in reversed(list(zip(self.slides, self.phases.slides, steps))):
            reach = phase % slide.stride + (own.taps - 1 - step) * slide.stride
            real += [reach < slide.span, kit.equal(reach % slide.dilation, 0)]
            taps.insert(0, reach // slide.dilation)
            phase //= slide.stride
        layout, width = self.phases.kernel_layout, self.phases.out_per_group
        group, column = split_index(channel, width)
        row = (group, within) if "G" in layout.order else (self.phases.in_channel(channel, within),)
        value = layout.reader(weight)(*row, column // self.count, *taps)
        return tirx.if_then_else(tirx.all(*real), value, kit.const(0, str(weight.dtype)))

    def phase_index(self, n: Expr, channel: Expr, *places: Expr) -> tuple[Expr, ...]:
        """Where an element of the result is in that of `phases`, both as logical indices."""
        rows = []
        for slide, place in zip(self.slides, places):
            shifted = place + slide.before % slide.stride
            channel = channel * slide.stride + shifted % slide.stride
            rows.append(shifted // slide.stride)
        return (n, channel, *rows)


def _phase_slide(slide: Slide, extra: int) -> Slide:
    span = int(slide.span)
    taps = kit.ceil_div(span, slide.stride)
    before = taps - 1 - slide.before // slide.stride
    after = (span - 1 - slide.after + extra) // slide.stride
    return Slide(slide.size, taps, before=before, after=after)


def transposed_geometry(
    rank: int, data: Sequence[Extent], weight: Sequence[Extent], **attrs: Any
) -> Transposed:
    data_layout, kernel_layout, out_layout = conv.conv_layouts(rank, attrs, "IO")
    batch, in_channels, *sizes = data_layout.logical_shape(data)
    rows, per_group, *taps = conv.weight_extents(weight, kernel_layout, attrs)
    groups = attrs["groups"]
    conv.require_channels(per_group * groups, attrs["channels"])
    message = f"the data has {in_channels} channels, but the weight takes {rows}"
    require(kit.equal(in_channels, rows), message, arg=1)
    require(kit.equal(rows % groups, 0), f"{rows} channels do not divide into {groups} groups")
    require_fit([Slide(count, count) for count in taps])
    slides = make_slides(sizes, taps, attrs["strides"], attrs["padding"], attrs["dilation"])
    extras = per_axis(attrs["output_padding"], rank, "output_padding", least=0)
    outs = [
        (s.size - 1) * s.stride + s.span - s.before - s.after + extra
        for s, extra in zip(slides, extras)
    ]
    for extent in outs:
        require(extent >= 0, f"the padding leaves an output extent of {extent}")
    phases = conv.Conv(
        batch,
        rows,
        per_group * groups * math.prod(slide.stride for slide in slides),
        groups,
        tuple(map(_phase_slide, slides, extras)),
        data_layout,
        kernel_layout,
        out_layout,
    )
    if out_layout.is_blocked:
        phases = replace(phases, out_layout=parse_layout(out_layout.order))
    return Transposed(phases, slides, (batch, per_group * groups, *outs), out_layout)


def transposed_cost(
    out: TensorType, data: TensorType, weight: TensorType, *, data_layout: str
) -> Extent:
    """Each weight is used once for each pixel of the data."""
    return 2 * conv.pixel_count(data, data_layout) * weight.size


def _define(rank: int) -> None:
    zeros, plain = (0,) * rank, f"IO{spatial_letters(rank)}"

    @with_attributes_of(conv.conv_type_rule(rank), before="out_dtype")
    def transposed_type(
        data: TensorType,
        weight: TensorType,
        *,
        padding: Ints = zeros,
        kernel_layout: str = plain,
        output_padding: Ints = zeros,
        **attrs: Any,
    ) -> TensorType:
        attrs.update(padding=padding, kernel_layout=kernel_layout, output_padding=output_padding)
        shape = transposed_geometry(rank, data.shape, weight.shape, **attrs).out_shape
        return TensorType(shape, sums.result_dtype(data, attrs["out_dtype"]))

    def transposed_compute(out: TensorType, data: Tensor, weight: Tensor, **attrs: Any) -> Tensor:
        shape = transposed_geometry(rank, kit.shape_of(data), kit.shape_of(weight), **attrs)
        phases = shape.phases
        extents = (phases.out_channels, phases.in_per_group, *phases.taps)
        weights = kit.compute(extents, lambda *at: shape.phase_weight(weight, *at), "phases")
        read = phases.out_layout.reader(conv.convolve(phases, data, weights, out.dtype))
        return shape.out_layout.compute(
            shape.logical_out, lambda *at: read(*shape.phase_index(*at)), "interleaved"
        )

    define_op(
        f"nn.conv{rank}d_transpose",
        transposed_type,
        transposed_compute,
        fusion=Fusion.ANCHOR,
        infer_args=conv.conv_infer_rule(rank, transposed=True),
        layout=conv.conv_layout,
        cost=transposed_cost,
        channel_axes=conv.output_channel_axes,
    )


for _rank in (1, 2, 3):
    _define(_rank)
