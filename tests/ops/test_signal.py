"""Fourier transforms against NumPy's."""

import numpy as np
import pytest
from support import assert_close, random, run

from relay2py import RelayError


@pytest.mark.parametrize(
    ("shape", "onesided", "normalized", "dynamic"),
    [((2, 21), True, False, False), ((2, 21), False, True, True), ((9,), True, True, False)],
)
def test_stft(shape, onesided, normalized, dynamic):
    x, window = random(*shape), random(8)
    frames = np.lib.stride_tricks.sliding_window_view(x, 8, -1)[..., ::3, :] * window
    transform = np.fft.rfft if onesided else np.fft.fft
    spectrum = transform(frames, norm="ortho" if normalized else None).swapaxes(-1, -2)
    attrs = f"n_fft=8, hop_length=3, win_length=8, normalized={normalized}, onesided={onesided}"
    got = run(f"stft(%x, %w, {attrs})", dynamic=dynamic, x=x, w=window)
    assert_close(got, np.stack([spectrum.real, spectrum.imag], -1).astype("float32"))


@pytest.mark.parametrize(("dtype", "dynamic"), [("float32", False), ("float64", True)])
def test_dft(dtype, dynamic):
    re, im = (random(2, 3, 7, dtype=dtype, seed=seed) for seed in (0, 1))
    got = run("(dft(%a, %b), dft(%a, %b, inverse=True))", dynamic=dynamic, a=re, b=im)
    spectra = np.fft.fft(re + 1j * im), np.fft.ifft(re + 1j * im)
    expected = tuple((z.real.astype(dtype), z.imag.astype(dtype)) for z in spectra)
    assert_close(got, expected, 50 * np.finfo(dtype).eps)


@pytest.mark.parametrize("dynamic", [False, True])
def test_a_signal_must_fill_one_frame(dynamic):
    body = "stft(%x, %w, n_fft=8, hop_length=2, win_length=8)"
    with pytest.raises(RelayError, match="shorter than n_fft=8"):
        run(body, dynamic=dynamic, x=random(1, 5), w=random(8))
