"""Reading between the elements of an axis: which elements, and with what weights."""

from __future__ import annotations

from collections.abc import Sequence

from relay2py.ir import Dim
from relay2py.readers.onnx import arrays
from relay2py.readers.onnx.writer import (
    Shape,
    Tensor,
)


def linear_weight(distance: Tensor) -> Tensor:
    return (1 - distance).call("maximum", 0)


def cubic_weight(distance: Tensor, a: float) -> Tensor:
    near = (distance * (a + 2) - (a + 3)) * distance * distance + 1
    far = (((distance - 5) * distance + 8) * distance - 4) * a
    return (distance <= 1).where(near, (distance < 2).where(far, 0))


def whole(positions: Tensor) -> Tensor:
    """Whole floats as indices. One that is wild or NaN becomes one that is merely far away."""
    return (
        (positions.call("abs") < 2.0**40)
        .where(positions, (positions > 0).where(1, -1).cast(positions.dtype) * 2.0**40)
        .cast("int64")
    )


def neighbours(positions: Tensor, reach: Dim) -> tuple[Tensor, Tensor]:
    """The `reach` elements on each side of each position, along a new axis, and how far each is."""
    offsets = (arrays.iota(positions.writer, 2 * reach) - (reach - 1)).cast(positions.dtype)
    centre = arrays.unsqueeze(positions, -1)
    places = centre.call("floor") + offsets
    return whole(places), (places - centre).call("abs")


def inside(places: Tensor, size: Dim) -> Tensor:
    return (places >= 0) & (places < size)


def combined(taps: Sequence[tuple[Tensor, Tensor]], sizes: Shape) -> tuple[Tensor, Tensor]:
    """The taps of several axes as taps into those axes flattened. Places are clamped to them."""
    places, weights = taps[0][0].clamp(0, sizes[0] - 1), taps[0][1]
    for (own, shares), size in zip(taps[1:], sizes[1:]):
        places = arrays.unsqueeze(places, -1) * size + arrays.unsqueeze(own.clamp(0, size - 1), -2)
        weights = arrays.unsqueeze(weights, -1) * arrays.unsqueeze(shares, -2)
        places, weights = (
            x.reshape(*x.shape[:-2], x.shape[-2] * x.shape[-1]) for x in (places, weights)
        )
    return places, weights
