"""A `qnn` convolution (3x3, 64 channels, 56x56) beside the same direct convolution in float32.

The float32 one is compiled at -O1, which has the same tiled kernel as -O2 but no Winograd.
"""

import statistics
import time
import warnings

import numpy as np

import relay2py

ROUNDS = 200
DATA, WEIGHT = (1, 56, 56, 64), (3, 3, 64, 64)
ATTRIBUTES = (
    'padding=[1, 1, 1, 1], channels=64, kernel_size=[3, 3], data_layout="NHWC", '
    'kernel_layout="HWIO"'
)
QUANTISED = f"""
def @main(%x: Tensor[{DATA}, uint8], %w: Tensor[{WEIGHT}, int8]) {{
  %0 = qnn.conv2d(%x, %w, 128, 0, 0.5f, 0.25f, {ATTRIBUTES}, out_dtype="int32");
  qnn.requantize(%0, 0.125f, 0, 300f, 128, out_dtype="uint8")
}}"""
FLOAT = f"""
def @main(%x: Tensor[{DATA}, float32], %w: Tensor[{WEIGHT}, float32]) {{
  nn.conv2d(%x, %w, {ATTRIBUTES})
}}"""


def timer(text: str, data: np.ndarray, weight: np.ndarray, level: int):
    main = relay2py.compile(relay2py.parse(text), {"w": weight}, level).main
    main(data)

    def seconds() -> float:
        start = time.perf_counter()
        main(data)
        return time.perf_counter() - start

    return seconds


def main() -> None:
    warnings.simplefilter("ignore", relay2py.RelayWarning)
    rng = np.random.default_rng(0)
    data, weight = rng.integers(0, 256, DATA, "uint8"), rng.integers(-128, 128, WEIGHT, "int8")
    quantised = timer(QUANTISED, data, weight, 2)
    direct = timer(FLOAT, data.astype("float32"), weight.astype("float32"), 1)
    pairs = [(quantised(), direct()) for _ in range(ROUNDS)]
    ours, theirs = (statistics.median(side) * 1e3 for side in zip(*pairs))
    ratio = statistics.median(a / b for a, b in pairs)
    print(f"qnn with requantize {ours:.2f} ms  float32 {theirs:.2f} ms  ratio {ratio:.2f}")


if __name__ == "__main__":
    main()
