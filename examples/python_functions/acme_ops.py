"""The operator that a vendor's fork of TVM added, in NumPy."""

import numpy as np

import relay2py


@relay2py.pyfunc("acme.min_max_quantize")
def min_max_quantize(x, low, high, *, bits):
    levels = 2**bits - 1
    return np.clip(np.rint((x - low) / (high - low) * levels), 0, levels).astype("uint8")
