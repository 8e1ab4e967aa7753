"""Fourier transforms. A signal's last axis holds its real part, and maybe its imaginary part."""

from __future__ import annotations

from relay2py.ir import Dim
from relay2py.readers.onnx import arrays
from relay2py.readers.onnx.protos import dtype_of
from relay2py.readers.onnx.table import Node, converts
from relay2py.readers.onnx.writer import (
    Tensor,
    need,
)


def _parts(signal: Tensor) -> tuple[Tensor, Tensor]:
    need(
        signal.rank > 1 and signal.shape[-1] in (1, 2),
        "the last axis of its signal must have 1 or 2 elements",
    )
    real = arrays.take(signal.widened(), 0, -1)
    if signal.shape[-1] == 1:
        return real, arrays.full(signal.writer, real.shape, 0, real.dtype)
    return real, arrays.take(signal.widened(), 1, -1)


def _fitted(x: Tensor, length: Dim) -> Tensor:
    """Cut, or padded with zeros, along the last axis."""
    return arrays.pad(x, [(0, length - x.shape[-1])]).reshape(*x.shape[:-1], length)


def _spectrum(real: Tensor, imaginary: Tensor, *, onesided: int, inverse: int = 0) -> list[Tensor]:
    parts = real.writer.call_many("dft", real, imaginary, inverse=inverse)
    return [arrays.narrow(p, -1, 0, p.shape[-1] // 2 + 1) for p in parts] if onesided else parts


@converts("DFT", limits="`axis` is constant.")
def dft(
    node: Node,
    signal: Tensor,
    length: Tensor | None = None,
    given_axis: Tensor | None = None,
    *,
    inverse: int,
    onesided: int,
    axis: int = -2,
) -> Tensor:
    w = node.w
    axis = signal.axis(w.ints(given_axis.reshape(), "axis")[0] if given_axis else axis)
    need(axis < signal.rank - 1, "its axis cannot be the last")
    real, imaginary = (arrays.move_axis(part, axis, -1) for part in _parts(signal))
    to_real, own = inverse and onesided, signal.shape[axis]
    count = w.extent(length) if length else 2 * own - 2 if to_real else own
    if to_real:  # The half that is left out mirrors the other.
        places = arrays.iota(w, count)
        mirror = places.call("minimum", w.scalar(count) - places)
        real, imaginary = (
            arrays.take(_fitted(p, count // 2 + 1), mirror, -1) for p in (real, imaginary)
        )
        parts = _spectrum(
            real, (mirror < places).where(-imaginary, imaginary), onesided=0, inverse=1
        )[:1]
    else:
        parts = _spectrum(
            _fitted(real, count), _fitted(imaginary, count), onesided=onesided, inverse=inverse
        )
    return arrays.stack([arrays.move_axis(part, -1, axis) for part in parts], -1).cast(signal.dtype)


@converts("STFT")
def stft(
    node: Node,
    signal: Tensor,
    step: Tensor,
    window: Tensor | None = None,
    length: Tensor | None = None,
    *,
    onesided: int,
) -> Tensor:
    w = node.w
    need(signal.rank == 3, "its signal must have 3 axes")
    size = window.size if window else w.extent(length) if length else signal.shape[1]
    stride = w.extent(step)
    need(stride != 0, "its frame_step must be positive")
    starts = arrays.iota(w, (signal.shape[1] - size) // stride + 1) * stride
    places = arrays.unsqueeze(starts, 1) + arrays.iota(w, size)
    frames = [arrays.take(part, places, 1) for part in _parts(signal)]
    real, imaginary = [part * window.widened() for part in frames] if window else frames
    return arrays.stack(_spectrum(real, imaginary, onesided=onesided), -1).cast(signal.dtype)


@converts("MelWeightMatrix")
def mel_weights(
    node: Node,
    bands: Tensor,
    length: Tensor,
    rate: Tensor,
    low: Tensor,
    high: Tensor,
    *,
    output_datatype: int,
) -> Tensor:
    """A triangle for each band, with corners evenly spaced in mels and rounded down to bins."""
    w, count, size = node.w, node.w.extent(bands), node.w.extent(length)
    first, last = ((edge.reshape().cast("float64") / 700 + 1).call("log10") for edge in (low, high))
    mels = arrays.iota(w, count + 2, "float64") * ((last - first) / (count + 2)) + first
    hertz = (w.call("power", 10, mels) - 1) * 700
    corners = (hertz * (size + 1) / rate.reshape().cast("float64")).call("floor")
    left, peak, right = (arrays.narrow(corners, 0, start, count) for start in range(3))
    bins = arrays.unsqueeze(arrays.iota(w, size // 2 + 1, "float64"), 1)
    slopes = (bins < peak).where((bins - left) / (peak - left), (right - bins) / (right - peak))
    return bins.equals(peak).where(1, slopes.call("maximum", 0)).cast(dtype_of(output_datatype))
