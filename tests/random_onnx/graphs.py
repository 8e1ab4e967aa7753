"""A graph that grows by one recipe at a time.

ONNX Runtime runs each candidate at two sizes of the open dimensions, and the recipe is undone if
it refuses. So recipes need not know every rule of every opset, and know each value's contents.
"""

from dataclasses import dataclass
from random import Random

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

onnxruntime.set_default_logger_severity(4)

OPSETS = [7, 9, 10, 11, 12, 13, 13, 14, 16, 17, 18, 18, 19, 20, 21, 22, 23]
FLOATS = ("float32", "float64", "float16")
INTEGERS = ("int64", "int32", "int8", "uint8", "int16", "uint32")
NUMBERS = FLOATS + INTEGERS
DTYPES = ("float32",) * 12 + ("int64", "int32", "bool") + NUMBERS
MAX_ELEMENTS = 4000
MAX_VALUE = 1000  # Beyond this, sums overflow float16 and products of integers their types.


class Unfit(Exception):
    """The recipe does not apply to this graph."""


def need(condition):
    if not condition:
        raise Unfit


def element_type(dtype):
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def run(model, feeds):
    """ONNX Runtime's results for each of `feeds`."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(model.SerializeToString(), options, enable_fallback=0)
    return [session.run(None, each) for each in feeds]


@dataclass(frozen=True, eq=False)
class Value:
    name: str
    arrays: tuple  # One for each run.
    is_exact: bool  # Whether no rounding has touched it, so that a comparison of it is safe.

    @property
    def dtype(self):
        return self.arrays[0].dtype.name

    @property
    def rank(self):
        return self.arrays[0].ndim

    @property
    def shape(self):
        """With None for an extent that differs between the runs."""
        return tuple(a if a == b else None for a, b in zip(*[x.shape for x in self.arrays]))

    def least(self, axis):
        return min(array.shape[axis] for array in self.arrays)


class Graph:
    def __init__(self, seed):
        self.random, self.rng = Random(seed), np.random.default_rng(seed)
        self.opset = self.random.choice(OPSETS)
        self.nodes, self.inputs, self.weights, self.values = [], [], [], []
        self.feeds = ({}, {})
        self.count = 0
        self.has_half = False

    def pick(self, *choices):
        return self.random.choice(choices)

    def between(self, low, high):
        return self.random.randint(low, high)

    def ints(self, count, low, high):
        return [self.between(low, high) for _ in range(count)]

    def maybe(self, **attributes):
        """Each attribute, or its default."""
        return {name: value for name, value in attributes.items() if self.pick(True, False)}

    def axis(self, rank):
        need(rank)
        return self.between(-rank * (self.opset >= 11), rank - 1)

    def axes(self, rank):
        need(rank)
        axes = self.random.sample(range(rank), self.between(1, rank))
        return [axis - rank * self.pick(0, self.opset >= 11) for axis in axes]

    def name(self, stem):
        self.count += 1
        return f"{stem}{self.count}"

    def data(self, shape, dtype):
        """Floats are multiples of 1/8, so that ties and zeros are common."""
        if dtype == "bool":
            return np.asarray(self.rng.random(shape) < 0.5)
        if dtype in FLOATS:
            return np.asarray(self.rng.integers(-24, 25, shape) / 8, dtype)
        return np.asarray(self.rng.integers(0 if dtype[0] == "u" else -5, 6, shape), dtype)

    def input(self, arrays, declared):
        name = self.name("x")
        type_ = element_type(arrays[0].dtype)
        self.inputs.append(helper.make_tensor_value_info(name, type_, declared))
        for feeds, array in zip(self.feeds, arrays):
            feeds[name] = array
        return Value(name, tuple(arrays), True)

    def fresh(self, rank, dtype):
        shape = self.ints(rank, 1, 7 if rank < 5 else 4)
        declared = [self.pick(n, n, n, n, n, None, self.name("n")) for n in shape]
        other = [n if n == d else self.pick(1, n + 1, n + 3) for n, d in zip(shape, declared)]
        return self.input([self.data(shape, dtype), self.data(other, dtype)], declared)

    def take(self, dtypes=DTYPES, ranks=(0, 1, 2, 2, 3, 3, 4, 4), *, exact=False):
        """An operand: a recent result if one fits, or else a new input."""
        fit = [v for v in self.values if v.dtype in dtypes and v.rank in ranks]
        fit = [v for v in fit if v.is_exact or not exact]
        if fit and self.random.random() < 0.9:
            return self.pick(fit[-1], self.pick(*fit))
        return self.fresh(self.pick(*ranks), self.pick(*[d for d in DTYPES if d in dtypes]))

    def constant(self, values, dtype="int64"):
        array, name = np.asarray(values, dtype), self.name("c")
        tensor = numpy_helper.from_array(array, name)
        if self.opset >= 9 and self.random.random() < 0.2:
            self.nodes.append(helper.make_node("Constant", [], [name], value=tensor))
        else:
            self.weights.append(tensor)
        return Value(name, (array, array), True)

    def weight(self, shape, dtype):
        need(None not in shape)
        return self.constant(self.data(shape, dtype), dtype)

    def given(self, values, dtype="int64"):
        """A constant, or now and then an input that has those values at run time."""
        array = np.asarray(values, dtype)
        is_input = self.random.random() < 0.15
        return self.input([array, array], array.shape) if is_input else self.constant(array, dtype)

    def like(self, x, dtype=None, *, broadcast=True):
        """An operand of the shape of `x`, or of one that broadcasts to it."""
        dtype, start = dtype or x.dtype, self.pick(0, self.between(0, x.rank)) * broadcast
        kept = [not broadcast or self.random.random() < 0.7 for _ in range(x.rank)]

        def narrowed(shape):
            return [n if keep else 1 for n, keep in zip(shape, kept)][start:]

        if None not in narrowed(x.shape) and self.pick(True, False):
            return self.weight(narrowed(x.shape), dtype)
        return self.input(
            [self.data(narrowed(a.shape), dtype) for a in x.arrays], narrowed(x.shape)
        )

    def add(self, op, *operands, outputs=1, exact=False, **attributes):
        """With `exact`, the operator does not round. Gives the first result."""
        need(onnx.defs.has(op, self.opset))  # ONNX Runtime has some from before their time.
        names = [self.name("v") for _ in range(outputs)]
        reads = ["" if operand is None else operand.name for operand in operands]
        while reads and not reads[-1]:
            reads.pop()
        self.nodes.append(helper.make_node(op, reads, names, self.name(op), **attributes))
        try:
            results = run(self.model([onnx.ValueInfoProto(name=n) for n in names]), self.feeds)
        except Exception as error:  # ONNX Runtime's errors have no base class of their own.
            raise Unfit from error
        exact = exact and all(operand.is_exact for operand in operands if operand)
        for name, *arrays in zip(names, *results):
            need(arrays[0].ndim == arrays[1].ndim <= 5)
            for array in arrays:
                need(0 < array.size <= MAX_ELEMENTS)
                need(np.all(np.abs(array.astype("float64")) <= MAX_VALUE))
            self.has_half |= arrays[0].dtype == "float16"
            self.values.append(Value(name, tuple(arrays), exact or arrays[0].dtype.kind != "f"))
        return self.values[-outputs]

    def attempt(self, recipe):
        lists = self.nodes, self.inputs, self.weights, self.values
        lengths = [len(each) for each in lists]
        try:
            recipe(self)
        except Unfit:
            for value in self.inputs[lengths[1] :]:
                for feeds in self.feeds:
                    del feeds[value.name]
            for each, length in zip(lists, lengths):
                del each[length:]
            return False
        return True

    def model(self, outputs):
        graph = helper.make_graph(self.nodes, "random", self.inputs, outputs, self.weights)
        opsets = [helper.make_opsetid("", self.opset)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=10)

    def finish(self):
        """The model, whose outputs are the values that nothing reads; and those values."""
        read = {name for node in self.nodes for name in node.input}
        ends = [value for value in self.values if value.name not in read]
        infos = [
            helper.make_tensor_value_info(v.name, element_type(v.dtype), [None] * v.rank)
            for v in ends
        ]
        return self.model(infos), ends
