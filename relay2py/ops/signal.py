"""Fourier transforms, as direct sums.

For float32 the angles are rounded step by step as in TVM. That error grows with the length and
soon outweighs the sum's own, so exact angles would not reproduce TVM's results.
"""

from __future__ import annotations

import math
from typing import Any

from relay2py.ir import FLOATS, INTEGERS, TensorType, TupleType, dims
from relay2py.ops import arith, kit
from relay2py.ops.kit import Expr, Extent, Tensor
from relay2py.ops.lazy import tirx
from relay2py.ops.table import define_op, require


def _over(value: Expr, divisor: Extent) -> Expr:
    if isinstance(divisor, int | float):
        return arith.multiply(value, 1 / (divisor or 1))
    return value / arith.cast(divisor, kit.dtype_of(value))


def _turns(count: Expr, dtype: str) -> Expr:
    return arith.multiply(2 * math.pi, arith.cast(count, dtype))


def stft_type(
    data: TensorType,
    window: TensorType,
    *,
    n_fft: int = -1,
    hop_length: int = -1,
    win_length: int = -1,
    normalized: bool = False,
    onesided: bool = True,
) -> TensorType:
    kit.require_dtype(data, FLOATS, "a float tensor")
    kit.require_dtype(window, (*FLOATS, *INTEGERS), "a tensor of numbers", 1)
    require(data.rank in (1, 2), f"the data must have 1 or 2 dimensions, not {data.rank}", arg=0)
    require(hop_length >= 1, f"hop_length={hop_length} must be at least 1")
    require(1 <= win_length <= n_fft, f"win_length={win_length} must be from 1 to n_fft={n_fft}")
    message = f"the window must be a vector of at least {win_length} values, not {window}"
    require(window.rank == 1 and window.shape[0] >= win_length, message, arg=1)
    *batch, length = data.shape
    require(length >= n_fft, f"a signal of length {length} is shorter than n_fft={n_fft}", arg=0)
    bins, frames = n_fft // 2 + 1 if onesided else n_fft, (length - n_fft) // hop_length + 1
    return TensorType((*batch, bins, frames, 2), data.dtype)


def stft_compute(
    out: TensorType,
    data: Tensor,
    window: Tensor,
    *,
    n_fft: int,
    hop_length: int,
    win_length: int,
    normalized: bool,
) -> Tensor:
    dtype = arith.widened(out.dtype)

    def wave(row: Expr, part: Expr, tap: Expr) -> Expr:
        angle = _over(_turns(row, dtype) * arith.cast(tap, dtype), win_length)
        return kit.let(angle, lambda a: arith.select(kit.equal(part, 0), tirx.cos(a), -tirx.sin(a)))

    waves = kit.compute((out.shape[-3], 2, win_length), wave, "waves")

    def total(*at: Expr) -> Expr:
        *batch, row, frame, part = at
        tap = kit.reduce_axis(win_length)
        sample = arith.cast(data(*batch, frame * hop_length + tap.var), dtype)
        windowed = arith.cast(window(tap.var), dtype) * sample
        return arith.sum_over(windowed * waves(row, part, tap.var), tap)

    totals, norm = kit.compute(out.shape, total, "stft"), math.sqrt(n_fft) if normalized else 1
    return kit.compute(out.shape, lambda *at: arith.cast(_over(totals(*at), norm), out.dtype))


define_op("stft", stft_type, stft_compute)


def dft_type(re_data: TensorType, im_data: TensorType, *, inverse: bool = False) -> TupleType:
    kit.require_dtype(re_data, FLOATS, "a float tensor")
    require(re_data.rank >= 1, "the data must have at least 1 dimension", arg=0)
    message = f"the imaginary part must be {re_data} like the real part"
    require(re_data.matches(im_data), message, arg=1)
    require(dims.all_of(*map(dims.equal, re_data.shape, im_data.shape)), message, arg=1)
    return TupleType((re_data, re_data))


def dft_compute(out: Any, re_data: Tensor, im_data: Tensor, *, inverse: bool) -> tuple[Tensor, ...]:
    shape, result = out.fields[0].shape, out.fields[0].dtype
    length, dtype = shape[-1], arith.widened(result)

    def total(part: Expr, *at: Expr) -> Expr:
        k = kit.reduce_axis(length)
        re, im = (arith.cast(tensor(*at[:-1], k.var), dtype) for tensor in (re_data, im_data))

        def term(angle: Expr) -> Expr:
            cos, sin = tirx.cos(angle), tirx.sin(angle) * (1.0 if inverse else -1.0)
            return arith.select(kit.equal(part, 0), re * cos - im * sin, re * sin + im * cos)

        angle = _over(_turns(at[-1], dtype), length) * arith.cast(k.var, dtype)
        return arith.sum_over(kit.let(angle, term), k)

    totals = kit.compute((2, *shape), total, "dft")

    def finished(part: int) -> Tensor:
        def element(*at: Expr) -> Expr:
            value = kit.scalar(totals(kit.index(part), *at))
            return arith.cast(_over(value, length) if inverse else value, result)

        return kit.compute(shape, element)

    return finished(0), finished(1)


define_op("dft", dft_type, dft_compute)
