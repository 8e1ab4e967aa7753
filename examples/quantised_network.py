"""A two-layer int8 network, written with the builder. Run this file to classify a random input."""

import numpy as np

import relay2py
from relay2py import relay

INPUT_SCALE, WEIGHT_SCALE, HIDDEN_SCALE = 1 / 32, 1 / 256, 1 / 16
HIDDEN_ZERO = -128  # With this zero point, requantising to int8 is also a ReLU.


def layer(data, scale, zero_point, name, units):
    """Sums in int32, whose scale is `scale * WEIGHT_SCALE`."""
    weight = relay.var(f"{name}_weight")  # Its type comes with its tensor.
    sums = relay.qnn.op.dense(data, weight, zero_point, 0, scale, WEIGHT_SCALE, units)
    return relay.nn.bias_add(sums, relay.var(f"{name}_bias"))


def network():
    features = relay.var("features", shape=(1, 16))
    x = relay.qnn.op.quantize(features, INPUT_SCALE, 0, out_dtype="int8")
    x = layer(x, INPUT_SCALE, 0, "hidden", units=32)
    x = relay.qnn.op.requantize(x, INPUT_SCALE * WEIGHT_SCALE, 0, HIDDEN_SCALE, HIDDEN_ZERO)
    x = layer(x, HIDDEN_SCALE, HIDDEN_ZERO, "output", units=4)
    scores = relay.qnn.op.dequantize(x, HIDDEN_SCALE * WEIGHT_SCALE, 0)
    return relay.IRModule.from_expr(scores)


def weights():
    rng = np.random.RandomState(0)  # Its numbers are the same in every release of NumPy.
    return {
        "hidden_weight": rng.randint(-127, 128, (32, 16)).astype("int8"),
        "hidden_bias": rng.randint(-1000, 1000, 32).astype("int32"),
        "output_weight": rng.randint(-127, 128, (4, 32)).astype("int8"),
        "output_bias": rng.randint(-1000, 1000, 4).astype("int32"),
    }


if __name__ == "__main__":
    model = relay2py.compile(network(), params=weights())
    print(model.main(np.random.default_rng().standard_normal((1, 16), "float32")).numpy())
