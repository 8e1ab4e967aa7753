"""What a random program means, in NumPy.

Each float tensor carries a bound on the absolute error of its elements, worked out operator by
operator from the dtype's epsilon. That bound is the tolerance. It is zero while every operator so
far has been exact, and only such values may be compared or cast to integers.
"""

import functools
import math
from dataclasses import dataclass

import numpy as np

from .tree import Block, Call, Form, Function

LARGEST = 1e4  # Floats stay far from overflow, even as float16.
FUNCTION_ULPS = 8  # For exp, tanh and their kin.
PRODUCT_ULPS = 16  # On top of a sum's own rounding, for Winograd and folded scales.


class Undecided(Exception):
    """The program has no one right answer, as when it compares rounded floats."""


@dataclass
class Tensor:
    data: np.ndarray
    error: float = 0.0

    @property
    def shape(self):
        return self.data.shape

    @property
    def dtype(self):
        return self.data.dtype.name

    @property
    def is_float(self):
        return self.data.dtype.kind == "f"

    @property
    def wide(self):
        return self.data.astype("float64") if self.is_float else self.data

    @property
    def peak(self):
        return float(np.abs(self.data.astype("float64")).max(initial=0)) + self.error

    @property
    def exact(self):
        if self.error:
            raise Undecided
        return self.data


@dataclass
class Cell:
    value: object


def evaluate(node, scope):
    """Lists are Python lists, and closures are Python functions."""
    match node:
        case str():
            return scope[node]
        case np.generic():
            return Tensor(np.asarray(node))
        case tuple():
            return tuple(evaluate(field, scope) for field in node)
        case Call(op, args, attrs):
            with np.errstate(all="ignore"):
                return OPERATORS[op](*evaluate(args, scope), **attrs)
        case Block(lets, result):
            scope = dict(scope)
            for name, _, value in lets:
                scope[name] = evaluate(value, scope)
            return evaluate(result, scope)
        case Function(params, body):
            names = [name for name, _ in params]
            return lambda *args: evaluate(body, scope | dict(zip(names, args, strict=True)))
        case Form("field", (whole, index)):
            return evaluate(whole, scope)[index]
        case Form("if", (condition, then, otherwise)):
            return evaluate(then if evaluate(condition, scope).data else otherwise, scope)
        case Form("match", (subject, head, rest, some, none)):
            if items := evaluate(subject, scope):
                return evaluate(some, scope | {head: items[0], rest: items[1:]})
            return evaluate(none, scope)
    return _FORMS[node.kind](*evaluate(node.args, scope))


def run(program):
    scope = {}
    scope.update({name: evaluate(f, scope) for name, f in program.functions.items()})
    arrays = program.inputs | program.weights
    return scope["@main"](*[Tensor(arrays[n[1:]]) for n, _ in program.functions["@main"].params])


def _write(cell, value):
    cell.value = value
    return ()


_FORMS = {
    "apply": lambda callee, *args: callee(*args),
    "ref": Cell,
    "ref_read": lambda cell: cell.value,
    "ref_write": _write,
    "Cons": lambda head, rest: [head, *rest],
    "Nil": list,
}


def _rounded(values, dtype, error=0.0, ulps=0, scale=0.0):
    """`values` in `dtype`. Rounding costs `ulps` of `scale`, and one more of the result's size."""
    values = np.asarray(values)
    data = values.astype(dtype)
    if data.dtype.kind != "f":
        return Tensor(data)
    peak = float(np.abs(values.astype("float64")).max(initial=0))
    if not max(peak, scale) + error < LARGEST:
        raise Undecided
    # Sums and products of multiples of 1/1024 are exact in float64, so this sees all rounding.
    if (
        error
        or ulps
        or not np.array_equal(data, values)
        or (values.astype("float64") * 1024 % 1).any()
    ):
        limits = np.finfo(dtype)
        error += float(limits.eps) * (ulps + 1) * max(peak + error, scale, float(limits.tiny))
    return Tensor(data, error)


def _moving(move):
    """An operator that only moves the elements of its first input."""
    return lambda x, *others, **attrs: Tensor(
        np.asarray(move(x.data, *[other.exact for other in others], **attrs)), x.error
    )


def _joining(join):
    return lambda parts, axis: Tensor(
        join([part.data for part in parts], axis), max(part.error for part in parts)
    )


def _discrete(function):
    return lambda *args, **attrs: Tensor(np.asarray(function(*[a.exact for a in args], **attrs)))


def _additive(function):
    return lambda a, b: _rounded(function(a.wide, b.wide), a.dtype, a.error + b.error)


def _multiply(a, b):
    return _rounded(a.wide * b.wide, a.dtype, a.error * b.peak + b.error * a.peak)


def _divide(a, b):
    """The divisor is a literal. Integers are divided towards zero."""
    if a.is_float:
        return _rounded(a.wide / b.wide, a.dtype, a.error / abs(b.data.item()), ulps=2)
    return _rounded((a.data - np.fmod(a.data, b.data)) // b.data, a.dtype)


def _smooth(function):
    """A function with values in [-1, 1], whose slope is never above 2."""
    return lambda x: _rounded(function(x.wide), x.dtype, 2 * x.error, FUNCTION_ULPS, 1.0)


def _cast(x, dtype):
    if not x.is_float:
        return _rounded(x.data, dtype)
    if np.dtype(dtype).kind == "f":
        return _rounded(x.wide, dtype, x.error)
    if dtype != "bool" and (x.peak > 127 or (dtype[0] == "u" and (x.data < 0).any())):
        raise Undecided
    return _rounded(x.exact, dtype)


def _summed(values, like, count, error, size):
    """The result of sums of `count` terms, each at most `size` and off by at most `error`."""
    return _rounded(values, like.dtype, count * error, count, count * size)


def _sum(x, axis, keepdims):
    values = x.wide.sum(tuple(axis), keepdims=keepdims)
    return _summed(values, x, math.prod(x.shape[i] for i in axis), x.error, x.peak)


def _mean(x, axis, keepdims):
    count = math.prod(x.shape[i] for i in axis)
    return _rounded(x.wide.mean(tuple(axis), keepdims=keepdims), x.dtype, x.error, count, x.peak)


def _reduction(function):
    return _moving(lambda x, axis, keepdims: function(x, tuple(axis), keepdims=keepdims))


def _products(values, a, b, count):
    size, error = a.peak * b.peak, a.error * b.peak + b.error * a.peak
    return _rounded(values, a.dtype, count * error, count + PRODUCT_ULPS, count * size)


def _batch_matmul(a, b, transpose_a, transpose_b):
    left = a.wide.swapaxes(1, 2) if transpose_a else a.wide
    return _products(left @ (b.wide.swapaxes(1, 2) if transpose_b else b.wide), a, b, left.shape[2])


def _windows(x, size, strides, padding, fill=0):
    padded = np.pad(x, [(0, 0), (0, 0), *[(n, n) for n in padding]], constant_values=fill)
    views = np.lib.stride_tricks.sliding_window_view(padded, size, (2, 3))
    return views[:, :, :: strides[0], :: strides[1]]


def _conv2d(x, w, strides, padding, groups):
    windows = np.split(_windows(x.wide, w.shape[2:], strides, padding), groups, 1)
    parts = [np.einsum("nchwij,ocij->nohw", *p) for p in zip(windows, np.split(w.wide, groups))]
    return _products(np.concatenate(parts, 1), x, w, w.data[0].size)


def _max_pool2d(x, pool_size, strides, padding):
    return _windows(x, pool_size, strides, padding, -np.inf).max((4, 5))


def _avg_pool2d(x, pool_size, strides, padding):
    sums, counts = (
        _windows(a, pool_size, strides, padding).sum((4, 5)) for a in (x.wide, np.ones(x.shape))
    )
    return _rounded(sums / counts, x.dtype, x.error, math.prod(pool_size), x.peak)


def _batch_norm(x, gamma, beta, mean, variance):
    g, b, m, v = (t.wide[:, None, None] for t in (gamma, beta, mean, variance))
    factor = g / np.sqrt(v + 1e-5)
    gain = float(np.abs(factor).max())
    scale = gain * (x.peak + mean.peak) + beta.peak
    values = (x.wide - m) * factor + b
    return _rounded(values, x.dtype, gain * x.error, FUNCTION_ULPS, scale), mean, variance


def _layer_norm(x, gamma, beta, epsilon):
    count = x.shape[-1]
    spread = np.sqrt(x.wide.var(-1, keepdims=True) + epsilon)
    values = (x.wide - x.wide.mean(-1, keepdims=True)) / spread * gamma.wide + beta.wide
    error = x.error + count * float(np.finfo(x.dtype).eps) * x.peak
    gain = 2 * (1 + math.sqrt(count)) * gamma.peak / float(spread.min(initial=np.inf))
    return _rounded(values, x.dtype, gain * error, FUNCTION_ULPS, gamma.peak * count + beta.peak)


def _softmax(x, axis):
    powers = np.exp(x.wide - x.wide.max(axis, keepdims=True))
    values = powers / powers.sum(axis, keepdims=True)
    return _rounded(values, x.dtype, 2 * x.error, FUNCTION_ULPS + x.shape[axis], 1.0)


def _slice(x, begin, end, strides, axes=None):
    index = [slice(None)] * x.ndim
    for axis, *bounds in zip(axes or range(x.ndim), begin, end, strides):
        index[axis] = slice(*bounds)
    return x[tuple(index)]


def _split(x, indices_or_sections, axis):
    return tuple(Tensor(part, x.error) for part in np.split(x.data, indices_or_sections, axis))


def _choosing(function):
    return lambda *args: Tensor(
        np.asarray(function(*[a.data for a in args])), max(a.error for a in args)
    )


def _argmax(x, axis, keepdims):
    return x.argmax(axis[0], keepdims=keepdims).astype("int32")


_SAME_NAME = "equal not_equal less less_equal greater greater_equal logical_and logical_or"
_SAME_NAME += " logical_not bitwise_and bitwise_or bitwise_xor floor ceil sign floor_divide"

OPERATORS = {
    **{name: _discrete(getattr(np, name)) for name in _SAME_NAME.split()},
    **{name: _reduction(getattr(np, name)) for name in ("max", "min", "any", "all")},
    **{name: _choosing(getattr(np, name)) for name in ("maximum", "minimum", "where")},
    **{name: _moving(getattr(np, name)) for name in ("negative", "abs", "copy", "transpose")},
    "add": _additive(np.add),
    "subtract": _additive(np.subtract),
    "multiply": _multiply,
    "divide": _divide,
    "floor_mod": _discrete(np.mod),
    "mod": _discrete(np.fmod),
    "cast": _cast,
    "zeros_like": lambda x: Tensor(np.zeros_like(x.data)),
    "nn.relu": _moving(lambda x: np.maximum(x, 0)),
    "clip": _moving(lambda x, a_min, a_max: np.clip(x, a_min, a_max)),
    "tanh": _smooth(np.tanh),
    "sin": _smooth(np.sin),
    "erf": _smooth(np.vectorize(math.erf, otypes=["float64"])),
    "sigmoid": _smooth(lambda x: (1 + np.tanh(x / 2)) / 2),
    "sum": _sum,
    "mean": _mean,
    "cumsum": lambda x, axis: _summed(x.wide.cumsum(axis), x, x.shape[axis], x.error, x.peak),
    "argmax": _discrete(_argmax),
    "argwhere": _discrete(lambda x: np.argwhere(x).astype("int32")),
    "sort": _moving(np.sort),
    "reshape": _moving(lambda x, newshape, allowzero: x.reshape(newshape)),
    "dyn.reshape": _moving(lambda x, shape, newshape, allowzero: x.reshape(shape)),
    "expand_dims": _moving(np.expand_dims),
    "squeeze": _moving(lambda x, axis: x.squeeze(tuple(axis))),
    "reverse": _moving(np.flip),
    "tile": _moving(lambda x, reps: np.tile(x, reps)),
    "repeat": _moving(np.repeat),
    "broadcast_to": _moving(np.broadcast_to),
    "dyn.broadcast_to": _moving(np.broadcast_to),
    "dyn.full": _moving(lambda x, shape, dtype: np.full(shape, x, dtype)),
    "arange": _discrete(np.arange),
    "nn.pad": _moving(lambda x, fill, pad_width: np.pad(x, pad_width, constant_values=fill)),
    "strided_slice": _moving(_slice),
    "dyn.strided_slice": _moving(_slice),
    "take": _moving(functools.partial(np.take, mode="clip")),
    "concatenate": _joining(np.concatenate),
    "stack": _joining(np.stack),
    "split": _split,
    "shape_of": lambda x, dtype: Tensor(np.array(x.shape, dtype)),
    "ndarray_size": lambda x, dtype: Tensor(np.array(x.data.size, dtype)),
    "nn.dense": lambda x, w: _products(x.wide @ w.wide.T, x, w, w.shape[1]),
    "nn.batch_matmul": _batch_matmul,
    "nn.conv2d": _conv2d,
    "nn.max_pool2d": _moving(_max_pool2d),
    "nn.avg_pool2d": _avg_pool2d,
    "nn.batch_norm": _batch_norm,
    "nn.layer_norm": _layer_norm,
    "nn.softmax": _softmax,
}
