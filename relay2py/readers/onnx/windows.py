"""The geometry that convolutions and poolings share."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

from relay2py.ir import Dim, dims
from relay2py.readers.onnx import arrays
from relay2py.readers.onnx.table import one_of
from relay2py.readers.onnx.writer import (
    Shape,
    Tensor,
    Writer,
    need,
)

Ints: TypeAlias = Sequence[int]


@dataclass(frozen=True)
class Window:
    sizes: Shape  # The spatial extents of the input.
    kernel: tuple[int, ...]
    strides: tuple[int, ...]
    dilations: tuple[int, ...]
    pads: tuple[tuple[Dim, Dim], ...]

    @property
    def rank(self) -> int:
        return len(self.sizes)

    @property
    def spans(self) -> list[int]:
        return [(taps - 1) * gap + 1 for taps, gap in zip(self.kernel, self.dilations)]

    @property
    def padding(self) -> Shape:
        """As Relay lists it."""
        return tuple(pair[side] for side in (0, 1) for pair in self.pads)

    def counts(self, ceil_mode: int = 0) -> Shape:
        """The places that it takes along each axis. None starts in the padding at the end."""
        counts = []
        for size, span, stride, (before, after) in zip(
            self.sizes, self.spans, self.strides, self.pads
        ):
            room = size + before + after - span
            if ceil_mode and stride - 1 + after - span >= 0:
                room = size + before - 1
            elif ceil_mode:
                room += stride - 1
            counts.append(room // stride + 1)
        return tuple(counts)

    def places(self, w: Writer, axis: int, count: Dim) -> Tensor:
        """Where each tap of each place falls in the input, as (places, taps)."""
        starts = arrays.iota(w, count) * self.strides[axis] - self.pads[axis][0]
        return (
            arrays.unsqueeze(starts, 1) + arrays.iota(w, self.kernel[axis]) * self.dilations[axis]
        )

    def flat_places(self, w: Writer, counts: Shape) -> tuple[Tensor, Tensor]:
        """As (*counts, taps): positions in the flattened input, and whether each is inside it."""
        flat, inside = w.scalar(0), w.constant(True)
        for axis, (size, count) in enumerate(zip(self.sizes, counts)):
            shape: list[Dim] = [1] * (2 * self.rank)
            shape[axis], shape[self.rank + axis] = count, self.kernel[axis]
            places = self.places(w, axis, count).reshape(*shape)
            flat, inside = flat * size + places, inside & (places >= 0) & (places < size)
        merged = (*counts, math.prod(self.kernel))
        return inside.where(flat, 0).reshape(*merged), inside.reshape(*merged)


def split_evenly(total: Dim, auto_pad: str) -> tuple[Dim, Dim]:
    """The odd one goes at the end for SAME_UPPER, and otherwise at the start."""
    half = total // 2
    return (half, total - half) if auto_pad == "SAME_UPPER" else (total - half, half)


def window_of(
    sizes: Shape,
    kernel: Sequence[Dim],
    strides: Ints,
    dilations: Ints,
    pads: Ints,
    auto_pad: str = "NOTSET",
) -> Window:
    rank = len(sizes)
    need(rank, "its input must have a batch, channels and at least one more axis")
    one_of("auto_pad", auto_pad, "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER")
    lists = [tuple(map(int, given)) or (1,) * rank for given in (kernel, strides, dilations)]
    for name, values in zip(("the kernel", "strides", "dilations"), lists):
        need(len(values) == rank and min(values) > 0, f"{name} must have {rank} positive numbers")
    need(len(pads) in (0, 2 * rank), f"pads must have {2 * rank} numbers")
    need(auto_pad == "NOTSET" or not any(pads), "it cannot have both auto_pad and pads")
    pairs = tuple(zip(pads, pads[rank:])) or ((0, 0),) * rank
    window = Window(sizes, lists[0], lists[1], lists[2], pairs)
    if not auto_pad.startswith("SAME"):
        return window
    totals = [
        dims.maximum((size - 1) // stride * stride + span - size, 0)
        for size, span, stride in zip(sizes, window.spans, window.strides)
    ]
    return replace(window, pads=tuple(split_evenly(total, auto_pad) for total in totals))
