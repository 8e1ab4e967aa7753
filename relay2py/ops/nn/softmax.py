"""Softmax and its logarithm."""

from __future__ import annotations

from functools import partial

from relay2py.ir import FLOATS, TensorType
from relay2py.ops import arith, channels, kit, maths
from relay2py.ops.kit import Expr, Tensor
from relay2py.ops.nn import sums
from relay2py.ops.table import Fusion, define_op


def softmax_type(data: TensorType, *, axis: int = -1) -> TensorType:
    kit.require_dtype(data, FLOATS, "a float tensor")
    kit.axis_of(axis, data.rank)
    return data


def _below_peak(data: Tensor, axis: int) -> Tensor:
    """Each element less the greatest of its row, so that its exponential cannot overflow."""
    peak = sums.reduced(sums.greatest, data.shape, [axis], lambda *at: sums.widened(data(*at)))
    return kit.compute(data.shape, lambda *at: arith.subtract(sums.widened(data(*at)), peak(*at)))


def softmax_compute(out: TensorType, data: Tensor, *, axis: int, fast_math: bool) -> Tensor:
    axis %= out.rank
    shifted = _below_peak(data, axis)
    exp = partial(maths.exp_nonpositive, fast_math=fast_math)
    powers = kit.compute(out.shape, lambda *at: exp(shifted(*at)), "exp")
    total = sums.reduced(sums.total, out.shape, [axis], powers)

    def element(*at: Expr) -> Expr:
        return arith.cast(arith.divide(powers(*at), total(*at)), out.dtype)

    return kit.compute(out.shape, element, "softmax")


def log_softmax_compute(out: TensorType, data: Tensor, *, axis: int, fast_math: bool) -> Tensor:
    axis %= out.rank
    shifted = _below_peak(data, axis)
    exp, log = (partial(f, fast_math=fast_math) for f in (maths.exp_nonpositive, maths.log))
    total = sums.reduced(sums.total, out.shape, [axis], lambda *at: exp(shifted(*at)))
    log_total = sums.per_row(out.shape, [axis], lambda *at: log(total(*at)))

    def element(*at: Expr) -> Expr:
        return arith.cast(arith.subtract(shifted(*at), log_total(*at)), out.dtype)

    return kit.compute(out.shape, element, "log_softmax")


_define = partial(define_op, fusion=Fusion.ANCHOR, layout=channels.by_channel_axis)

_define("nn.softmax", softmax_type, softmax_compute, smooth=True)
# It allows an approximate exponential, and `fast_math` decides that for both.
_define("nn.fast_softmax", softmax_type, softmax_compute, synonym_of="nn.softmax")
_define("nn.log_softmax", softmax_type, log_softmax_compute)
