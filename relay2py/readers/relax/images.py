"""Rules for the operators that resample images."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from relay2py.readers.relax.arithmetic import round_to_even
from relay2py.readers.relax.movement import arange
from relay2py.readers.relax.table import RULES, rename, rule
from relay2py.readers.relax.values import Scalar, Shape, Tensor, Writer, is_static

_ROUNDINGS: dict[str, Callable[[Writer, Tensor], Tensor]] = {
    "round": round_to_even,
    "round_prefer_floor": lambda w, x: w.call("ceil", x - 0.5),
    "round_prefer_ceil": lambda w, x: w.call("floor", x + 0.5),
    "ceil": lambda w, x: w.call("ceil", x - 1e-5),  # TVM's allowance for rounding.
}

rename("image.grid_sample")


def _resize(
    op: str, w: Writer, x: Tensor, size: Shape, *, roi: tuple[float, ...], **attrs: Any
) -> Tensor | None:
    mode = attrs["coordinate_transformation_mode"]
    rounding = attrs["rounding_method"] or ("round" if mode == "align_corners" else "floor")
    if attrs["method"] == "nearest_neighbor":
        axes = [axis for axis, letter in enumerate(attrs["layout"]) if letter in "DHW"]
        if not all(_is_relays(mode, rounding, x.shape[axis], n) for axis, n in zip(axes, size)):
            return _nearest(w, x, dict(zip(axes, size)), mode, rounding)
    if is_static(*size):
        region = roi if mode == "tf_crop_and_resize" else None
        return w.call(op, x, size=tuple(size), roi=region, **attrs)
    if op != "image.resize2d":
        return None
    return w.call("dyn.image.resize2d", x, size, w.constant(roi, "float32"), **attrs)


for _name in ("image.resize2d", "image.resize3d"):
    RULES[_name] = partial(_resize, _name)


def _is_relays(mode: str, rounding: str, old: Scalar, new: Scalar) -> bool:
    """Whether Relay's nearest neighbour is Relax's.

    Of two pixels that are equally near, Relax's `round` takes the even one. And where an asymmetric
    resize is by a whole factor, Relay takes the floor, whatever the rounding method.
    """
    is_known = is_static(old, new) and old > 0
    if rounding == "round":
        return mode == "half_pixel" and is_known and new % old == 0  # Never halfway.
    return mode != "asymmetric" or rounding == "floor" or (is_known and new % old != 0)


def _nearest(
    w: Writer, x: Tensor, sizes: dict[int, Scalar], mode: str, rounding: str
) -> Tensor | None:
    if mode not in ("align_corners", "asymmetric", "half_pixel"):
        return None
    shape = x.shape
    for axis, size in sizes.items():
        old, new = w.scalar(shape[axis], "float32"), w.scalar(size, "float32")
        at = arange(w, 0, size, 1, dtype="int64").cast("float32")
        if mode == "align_corners":
            source = (old - 1) / w.call("maximum", new - 1, 1) * at
        else:
            source = old / new * at if mode == "asymmetric" else (at + 0.5) * (old / new) - 0.5
        x = w.call("take", x, _ROUNDINGS[rounding](w, source).cast("int64"), axis=axis, mode="clip")
    return x


@rule("image.affine_grid")
def _affine_grid(w: Writer, theta: Tensor, size: Shape, *, align_corners: bool) -> Tensor | None:
    if not (align_corners and is_static(*size) and len(size) == 2):
        return None
    return w.call("image.affine_grid", theta, target_shape=tuple(size))
