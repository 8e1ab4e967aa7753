"""Darknet's reorganisation of pixels into channels, which is not `space_to_depth`."""

from __future__ import annotations

from relay2py.ir import DTYPES, TensorType
from relay2py.ops import kit
from relay2py.ops.kit import Expr, Tensor
from relay2py.ops.positions import ravel, unravel
from relay2py.ops.table import Fusion, define_op, require
from relay2py.ops.vision.boxes import require_axes


def reorg_type(data: TensorType, *, stride: int = 1) -> TensorType:
    require_axes(data, 0, DTYPES, batch=None, channels=None, height=None, width=None)
    require(stride >= 1, f"stride={stride} must be at least 1")
    batch, channels, height, width = data.shape
    message = f"stride={stride} needs at least {stride**2} channels, not {channels}"
    require(channels >= stride**2, message, arg=0)
    return TensorType((batch, channels * stride**2, height // stride, width // stride), data.dtype)


def reorg_compute(out: TensorType, data: Tensor, *, stride: int) -> Tensor:
    channels, height, width = shape = kit.shape_of(data)[1:]
    fewer = channels // stride**2

    def element(image: Expr, *at: Expr) -> Expr:
        # Darknet reads the image as if it had fewer, larger channels, and fills the old shape.
        channel, y, x = unravel(ravel(at, out.shape[1:]), shape)
        phase = channel // fewer
        source = channel % fewer, y * stride + phase // stride, x * stride + phase % stride
        return data(image, *unravel(ravel(source, (fewer, height * stride, width * stride)), shape))

    return kit.compute(out.shape, element, "reorg")


define_op("vision.yolo_reorg", reorg_type, reorg_compute, fusion=Fusion.INJECTIVE)
