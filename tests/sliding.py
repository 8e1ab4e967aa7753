"""Convolution and pooling in NumPy, on (N, C, *spatial) arrays."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view


def windows(x, taps, strides=None, padding=None, dilation=None, fill=0):
    """(N, C, *places, *taps). `padding` has what comes before each axis, then what comes after."""
    rank = len(taps)
    strides, dilation = strides or [1] * rank, dilation or [1] * rank
    padding = padding or [0] * 2 * rank
    x = np.pad(x, [(0, 0), (0, 0), *zip(padding[:rank], padding[rank:])], constant_values=fill)
    spans = [(count - 1) * step + 1 for count, step in zip(taps, dilation)]
    every = sliding_window_view(x, spans, axis=range(2, 2 + rank))
    return every[:, :, *[slice(None, None, step) for step in (*strides, *dilation)]]


def convolve(x, w, groups=1, **window):
    """`w` is (O, I, *taps). Floats give float32, and integers int32, which wraps."""
    wide, narrow = ("float64", "float32") if x.dtype.kind == "f" else ("int64", "int32")
    rank = w.ndim - 2
    seen = windows(x.astype(wide), w.shape[2:], **window)
    axes = [1, *range(2 + rank, 2 + 2 * rank)], list(range(1, 2 + rank))
    pairs = zip(np.split(seen, groups, 1), np.split(w.astype(wide), groups))
    parts = [np.tensordot(data, weight, axes) for data, weight in pairs]
    return np.moveaxis(np.concatenate(parts, -1), -1, 1).astype(narrow)


def last(x):
    return np.ascontiguousarray(np.moveaxis(x, 1, -1))
