"""Rules for the operators that resample images."""

from __future__ import annotations

from functools import partial
from typing import Any

from relay2py.readers.relax.arithmetic import round_to_even
from relay2py.readers.relax.movement import arange
from relay2py.readers.relax.table import RULES, rename, rule
from relay2py.readers.relax.values import Scalar, Shape, Tensor, Writer, is_static

rename("image.grid_sample")


def _resize(
    op: str, w: Writer, x: Tensor, size: Shape, *, roi: tuple[float, ...], **attrs: Any
) -> Tensor | None:
    mode = attrs["coordinate_transformation_mode"]
    rounding = attrs["rounding_method"] or ("round" if mode == "align_corners" else "floor")
    if attrs["method"] == "nearest_neighbor" and rounding == "round":
        axes = [axis for axis, letter in enumerate(attrs["layout"]) if letter in "DHW"]
        if not all(_is_never_halfway(mode, x.shape[axis], n) for axis, n in zip(axes, size)):
            return _nearest_even(w, x, dict(zip(axes, size)), mode)
    if is_static(*size):
        region = roi if mode == "tf_crop_and_resize" else None
        return w.call(op, x, size=tuple(size), roi=region, **attrs)
    if op != "image.resize2d":
        return None
    return w.call("dyn.image.resize2d", x, size, w.constant(roi, "float32"), **attrs)


for _name in ("image.resize2d", "image.resize3d"):
    RULES[_name] = partial(_resize, _name)


def _is_never_halfway(mode: str, old: Scalar, new: Scalar) -> bool:
    return mode == "half_pixel" and is_static(old, new) and old > 0 and new % old == 0


def _nearest_even(w: Writer, x: Tensor, sizes: dict[int, Scalar], mode: str) -> Tensor | None:
    """Relax takes the even one of two pixels that are equally near. No Relay method does."""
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
        x = w.call("take", x, round_to_even(w, source).cast("int64"), axis=axis, mode="clip")
    return x


@rule("image.affine_grid")
def _affine_grid(w: Writer, theta: Tensor, size: Shape, *, align_corners: bool) -> Tensor | None:
    if not (align_corners and is_static(*size) and len(size) == 2):
        return None
    return w.call("image.affine_grid", theta, target_shape=tuple(size))
