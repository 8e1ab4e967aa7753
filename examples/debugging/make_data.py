"""Write the files for the hunt in docs/debugging.md into the current folder."""

import numpy as np


def pattern(*shape, period):
    """Eighths from -1 to 1, whose sums and products float32 holds exactly."""
    steps = np.arange(np.prod(shape)) * period % 17
    return ((steps - 8) / 8).astype("float32").reshape(shape)


w1, b1, w2 = pattern(16, 8, period=5), pattern(16, period=3), pattern(4, 16, period=7)
np.savez("weights.npz", w1=w1, b1=b1, w2=w2)

x = 4 * pattern(2, 8, period=11)
np.savez("good.npz", x=x)
np.savez("bad.npz", x=x * np.float32([[1], [32]]))  # The second row was never scaled down.

# The classifier as a port to a device computes it. The port takes every `clip` for a ReLU6.
linear = x @ w1.T + b1
hidden = np.clip(linear, 0, 6)
scores = hidden @ w2.T
shares = np.exp(scores) / np.exp(scores).sum(axis=1, keepdims=True)
np.savez("device.npz", **{"%1": linear, "%2": hidden, "%3": scores, "out0": shares})
