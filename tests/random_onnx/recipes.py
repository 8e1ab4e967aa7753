"""Ways to add an operator, with operands and attributes that it is likely to accept.

An operator that jumps, such as `Floor` or `Less`, takes only exact values, as a last bit would
otherwise decide. One with a pole takes values that are away from it. Where ONNX Runtime is known to
depart from the specification, a comment says what is left out.
"""

import numpy as np
from onnx import helper

from .graphs import DTYPES, FLOATS, INTEGERS, NUMBERS, element_type, need

RECIPES = []
IMAGES = (3, 4, 4, 4, 5)
RANKED = (1, 2, 2, 3, 3, 4)
SINGLE = ("float32",)


def recipe(function):
    RECIPES.append(function)
    return function


def within(x, low, high):
    return all(((low <= array) & (array <= high)).all() for array in x.arrays)


def positive(g, x):
    return g.add("Add", g.add("Abs", x, exact=True), g.constant(1, x.dtype), exact=True)


def with_axes(g, op, x, axes, since, **attributes):
    """Axes were an attribute before they were an input."""
    if axes and g.opset < since:
        return g.add(op, x, axes=axes, **attributes)
    return g.add(op, x, g.constant(axes) if axes else None, **attributes)


@recipe
def smooth(g):
    names = "Exp Tanh Sigmoid Erf Sin Cos Atan Sinh Cosh Asinh Softplus Softsign HardSwish Mish"
    x = g.take(FLOATS)
    need(within(x, -8, 8))
    g.add(g.pick(*names.split()), x)


@recipe
def of_positives(g):
    g.add(g.pick("Log", "Sqrt", "Reciprocal"), positive(g, g.take(FLOATS)))


@recipe
def activation(g):
    alpha = g.pick(0.25, 1.5)
    op, attributes = g.pick(
        *[(op, {"alpha": alpha}) for op in ("LeakyRelu", "Elu", "Celu")],
        ("Selu", {"alpha": alpha, "gamma": 2.0}),
        ("HardSigmoid", {"alpha": alpha, "beta": 0.25}),
        ("Gelu", {"approximate": "tanh"}),
    )
    g.add(op, g.take(FLOATS), **g.maybe(**attributes))


@recipe
def piecewise(g):
    op = g.pick("Abs", "Neg", "Relu", "Identity", "Sign", "Floor", "Ceil", "Round", "Dropout")
    g.add(op, g.take(NUMBERS, exact=op in ("Sign", "Floor", "Ceil", "Round")), exact=True)


@recipe
def threshold(g):
    op, attributes = g.pick(
        ("ThresholdedRelu", {"alpha": 0.5}), ("Shrink", {"bias": 0.25, "lambd": 1.0}), ("IsNaN", {})
    )
    g.add(op, g.take(FLOATS, exact=True), **g.maybe(**attributes))


@recipe
def clip(g):
    x = g.take(NUMBERS)
    if g.opset < 11:
        g.add("Clip", x, exact=True, **g.maybe(min=-1.0, max=2.0))
    else:
        g.add("Clip", x, *[g.pick(None, g.given(n, x.dtype)) for n in (1, 3)], exact=True)


@recipe
def arithmetic(g):
    x = g.take(NUMBERS)
    op = g.pick("Add", "Sub", "Mul", "Max", "Min", "Sum", "Mean", "PRelu")
    others = [g.like(x) for _ in range(g.between(1, 2) if op in ("Max", "Sum", "Mean") else 1)]
    g.add(op, *([x, *others] if op == "PRelu" else g.pick([x, *others], [*others, x])))


@recipe
def two_results(g):
    x = g.take(NUMBERS)
    y = g.take([x.dtype], range(x.rank + 1))
    # An open extent that is 1 in just one run would broadcast, which named dimensions rule out.
    need(None not in x.shape + y.shape or x is y or y.rank == 0)
    g.add(g.pick("Add", "Mul", "Sub"), x, y)


@recipe
def division(g):
    x = g.take(NUMBERS, exact=True)
    divisor = positive(g, g.like(x))
    if x.dtype[0] != "u" and g.pick(True, False):
        divisor = g.add("Neg", divisor, exact=True)
    op, attributes = g.pick(("Div", {}), ("Mod", {"fmod": g.pick(1, int(x.dtype in FLOATS))}))
    g.add(op, x, divisor, **attributes)


@recipe
def power(g):
    x = g.take((*FLOATS, "int32", "int64"))
    if x.dtype in FLOATS and g.pick(True, False):
        g.add("Pow", positive(g, x), g.like(x))
    else:
        g.add("Pow", x, g.given(g.between(0, 3), g.pick(x.dtype, "int64")))


@recipe
def comparison(g):
    x = g.take(exact=True)
    op = g.pick("Equal", "Less", "Greater", "LessOrEqual", "GreaterOrEqual")
    mask = g.add(op, x, g.like(x))
    if g.pick(True, False):
        g.add("Where", mask, g.like(x), x, exact=True)


@recipe
def logic(g):
    x = g.take(("bool", *INTEGERS))
    op = ("" if x.dtype == "bool" else "Bitwise") + g.pick("And", "Or", "Xor", "Not")
    g.add(op, x, None if "Not" in op else g.like(x))


@recipe
def cast(g):
    dtype = g.pick(*DTYPES)
    x = g.take(exact=dtype not in FLOATS)
    need(dtype in FLOATS or within(x, 0 if dtype[0] == "u" else -127, 127))
    if g.pick(True, False):
        g.add("CastLike", x, g.constant(0, dtype), exact=True)
    else:
        g.add("Cast", x, to=element_type(dtype), exact=True)


@recipe
def reduction(g):
    kinds = ["Sum", "Mean", "Max", "Min", "Prod", "L1", "L2", "SumSquare", "LogSumExp", "LogSum"]
    kind = g.pick(*kinds)
    x = g.take(FLOATS if kind.startswith("Log") or kind == "L2" else NUMBERS, RANKED)
    need(kind != "Prod" or x.arrays[0].size < 20)  # Longer products overflow on the way.
    x = positive(g, x) if kind == "LogSum" else x
    axes, since = g.pick(None, g.axes(x.rank), g.axes(x.rank)), 13 if kind == "Sum" else 18
    with_axes(g, f"Reduce{kind}", x, axes, since, **g.maybe(keepdims=0))


@recipe
def order(g):
    x = g.take(NUMBERS, RANKED, exact=True)
    axis, op = g.axis(x.rank), g.pick("ArgMax", "ArgMin", "TopK", "Hardmax")
    k = g.between(1, x.least(axis))
    if op == "TopK" and g.opset < 10:
        g.add(op, x, k=k, axis=axis, outputs=2, exact=True)
    elif op == "TopK":
        g.add(op, x, g.given([k]), axis=axis, outputs=2, exact=True, **g.maybe(largest=0))
    else:
        g.add(op, x, axis=axis, **g.maybe(keepdims=0, select_last_index=1) if "Arg" in op else {})


@recipe
def along_an_axis(g):
    x = g.take(FLOATS, RANKED)
    op, axis = g.pick("Softmax", "LogSoftmax", "CumSum"), g.axis(x.rank)
    if op == "CumSum":
        g.add(op, x, g.constant(axis), **g.maybe(exclusive=1, reverse=1))
    else:
        need(within(x, -20, 20))
        g.add(op, x, axis=axis)


@recipe
def norm(g):
    x = g.take(FLOATS, (3, 4), exact=True)
    op = g.pick("Batch", "Instance", "Layer", "RMS", "Group", "Lp", "LRN")
    name, channels, epsilon = f"{op}Normalization", x.shape[1:2], g.pick(0.5, 0.01)
    if op in ("Layer", "RMS"):
        axis = g.pick(-1, -2, 1)
        weights = [
            g.weight(x.shape[axis:], x.dtype) for _ in range(g.between(1, 1 + (op != "RMS")))
        ]
        g.add(name, x, *weights, axis=axis, epsilon=epsilon)
    elif op == "Lp":
        g.add(name, positive(g, x), axis=g.axis(x.rank), p=g.pick(1, 2))
    elif op == "LRN":
        g.add(op, x, size=g.pick(1, 3, 5), **g.maybe(alpha=0.1, beta=0.5, bias=2.0))
    else:
        weights = [g.weight(channels, x.dtype) for _ in range(2 + (op == "Batch"))]
        if op == "Batch":
            weights.append(g.constant(np.abs(g.data(channels, x.dtype)), x.dtype))
        need(op != "Group" or g.opset >= 21)
        groups = {"num_groups": g.pick(1, channels[0])} if op == "Group" else {}
        g.add(name, x, *weights, epsilon=epsilon, **groups)


@recipe
def product(g):
    x, n = g.take((*FLOATS, "int32", "int64"), RANKED), g.between(1, 9)
    k, op = x.shape[-1], g.pick("MatMul", "MatMul", "Gemm", "Einsum")
    if op == "MatMul":
        g.add(op, x, g.weight(g.pick([k], [k, n], [1, k, n], [2, 1, k, n]), x.dtype))
    elif op == "Gemm":
        need(x.rank == 2 and x.dtype in FLOATS)
        flip_a, flip_b = g.ints(2, 0, 1)
        b = g.weight([x.shape[1 - flip_a], n][:: -1 if flip_b else 1], x.dtype)
        c = g.pick(None, g.weight(g.pick([], [n], [1, n]), x.dtype))
        g.add(op, x, b, c, transA=flip_a, transB=flip_b, **g.maybe(alpha=0.5, beta=2.0))
    else:
        equation = g.pick("...i,...i->...", "...ij,...kj->...ik", "ij,ik", "bij,bij->jb")
        g.add(op, x, g.like(x, broadcast=False), equation=equation)


def window(g, x, *, dilates=True):
    rank = x.rank - 2
    kernel = g.ints(rank, 1, 3)
    attributes = g.maybe(strides=g.ints(rank, 1, 3))
    padding = g.pick("pads", "pads", "VALID", "SAME_UPPER", "SAME_LOWER")
    if padding == "pads":
        attributes["pads"] = [g.between(0, k - 1) for k in kernel * 2]
    else:
        attributes["auto_pad"] = padding
    if dilates and not padding.startswith("SAME"):  # ONNX Runtime pads as if there were none.
        attributes |= g.maybe(dilations=g.ints(rank, 1, 2))
    spans = [(k - 1) * d + 1 for k, d in zip(kernel, attributes.get("dilations", [1] * rank))]
    need(all(x.least(2 + i) >= span for i, span in enumerate(spans)))
    if padding.startswith("SAME"):  # It also lets the padding be negative.
        need(all(s <= k for s, k in zip(attributes.get("strides", ()), kernel)))
    return kernel, attributes


@recipe
def convolution(g):
    x = g.take(SINGLE, IMAGES)
    (kernel, attributes), channels = window(g, x), x.shape[1]
    need(channels)
    groups, each = g.pick(1, 1, channels), g.between(1, 3)
    bias = g.pick(None, g.weight([groups * each], x.dtype))
    if g.pick(True, True, False):
        weight = g.weight([groups * each, channels // groups, *kernel], x.dtype)
        g.add("Conv", x, weight, bias, group=groups, **attributes)
        return
    if "pads" in attributes and "strides" in attributes:
        attributes |= g.maybe(output_padding=[g.between(0, s - 1) for s in attributes["strides"]])
    weight = g.weight([channels, each, *kernel], x.dtype)
    g.add("ConvTranspose", x, weight, bias, group=groups, **attributes)


@recipe
def pool(g):
    op = g.pick("Max", "Max", "Average", "Average", "Lp", "GlobalAverage", "GlobalMax") + "Pool"
    x = g.take(SINGLE, IMAGES)
    if op.startswith("Global"):
        g.add(op, x)
        return
    kernel, attributes = window(g, x, dilates=op == "MaxPool" or g.opset >= 19)
    if "pads" in attributes:
        attributes |= g.maybe(ceil_mode=1)
    if op == "AveragePool":
        attributes |= g.maybe(count_include_pad=1)
    outputs = g.between(1, 1 + (op == "MaxPool" and x.is_exact))
    g.add(op, x, kernel_shape=kernel, outputs=outputs, **attributes)


@recipe
def resize(g):
    x, mode = g.take(SINGLE, (4,)), g.pick("nearest", "linear", "cubic")
    # Scales that float32 holds exactly, so that a tie is a tie for everyone.
    scales = [g.pick(0.5, 0.75, 1.25, 1.5, 2, 3) for _ in range(2)]
    need(all(x.least(2 + i) >= 4 or scale >= 1.5 for i, scale in enumerate(scales)))
    need(min(x.least(2), x.least(3)) >= 2)
    if g.opset < 9:
        g.add("Upsample", x, mode=mode, scales=[1.0, 1.0, *map(float, scales)])
        return
    if g.opset < 11:
        op = "Upsample" if g.opset == 9 else "Resize"
        g.add(op, x, g.constant([1, 1, *scales], "float32"), mode=mode)
        return
    places = g.pick("half_pixel", "asymmetric", "pytorch_half_pixel", "align_corners")
    attributes = {"mode": mode, "coordinate_transformation_mode": places}
    if mode == "nearest":
        need(places != "align_corners")
        attributes |= g.maybe(nearest_mode=g.pick("floor", "ceil", "round_prefer_ceil"))
    elif mode == "cubic":
        attributes |= g.maybe(cubic_coeff_a=-0.5, exclude_outside=1)
    empty = g.constant([], "float32") if g.opset < 13 else None
    # With align_corners and scales, the specification and ONNX Runtime round differently.
    if mode != "nearest" and (places == "align_corners" or g.pick(True, False)):
        need(None not in x.shape[:2])
        sizes = g.constant([*x.shape[:2], *g.ints(2, 2, 9)])
        g.add("Resize", x, empty, empty, sizes, **attributes)
    else:
        g.add("Resize", x, empty, g.constant([1, 1, *scales], "float32"), **attributes)


@recipe
def recurrent(g):
    x, (op, gates) = g.take(SINGLE, (3,)), g.pick(("LSTM", 4), ("GRU", 3), ("RNN", 1))
    need(within(x, -8, 8))
    hidden, direction = g.between(1, 4), g.pick("forward", "reverse", "bidirectional")
    ways, rows = 1 + (direction == "bidirectional"), gates * hidden
    shapes = [ways, rows, x.shape[2]], [ways, rows, hidden], [ways, 2 * rows]
    need(x.shape[2])
    weights = [g.constant(g.data(shape, x.dtype) / 4, x.dtype) for shape in shapes]
    options = g.maybe(linear_before_reset=1) if op == "GRU" else {}
    options |= {"hidden_size": hidden, "direction": direction}
    g.add(op, x, *weights[: g.between(2, 3)], outputs=g.between(1, 2), **options)


@recipe
def quantised(g):
    x, dtype = g.take(SINGLE, RANKED, exact=True), g.pick("uint8", "int8")
    # Powers of two, with which a half is a half for everyone.
    scale, zero = g.constant(g.pick(0.25, 1 / 64), "float32"), g.constant(g.between(0, 9), dtype)
    q = g.add("QuantizeLinear", x, scale, zero)
    use = g.pick("DequantizeLinear", "MatMulInteger", "QLinearMatMul")
    if use == "DequantizeLinear":
        g.add(use, q, scale, zero, exact=True)
        return
    weight, offset = g.weight([x.shape[-1], 3], dtype), g.constant(g.between(0, 2), dtype)
    if use == "MatMulInteger":
        g.add(use, q, weight, zero, offset)
    else:
        g.add(use, q, scale, zero, weight, scale, offset, g.constant(0.25, "float32"), zero)


@recipe
def control_flow(g):
    x = g.take(SINGLE)

    def info(name, dtype=x.dtype, shape=(None,) * x.rank):
        return helper.make_tensor_value_info(name, element_type(dtype), shape)

    def step(op, *reads):
        return helper.make_node(op, reads, [g.name("inner")])

    if g.pick(True, False):
        nodes = {"then_branch": step("Neg", x.name), "else_branch": step("Add", x.name, x.name)}
        branches = {k: helper.make_graph([n], k, [], [info(*n.output)]) for k, n in nodes.items()}
        g.add("If", g.input([np.array(True), np.array(False)], []), **branches)
        return
    turn, going, state = g.name("turn"), g.name("going"), g.name("state")
    nodes = [step("Identity", going), step("Add", state, x.name), step("Neg", state)]
    inputs = [info(turn, "int64", []), info(going, "bool", []), info(state)]
    outputs = [info(*nodes[0].output, "bool", []), *[info(*node.output) for node in nodes[1:]]]
    body = helper.make_graph(nodes, "body", inputs, outputs)
    g.add("Loop", g.given(g.between(1, 3)), g.constant(True, "bool"), x, body=body, outputs=2)
