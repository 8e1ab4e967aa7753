"""TVM's splittable generator and its distributions, to the bit.

A key is ten words: four of Threefry key, two that record the path of splits, two of counter, and
two whose one set bit marks where the path ends.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Sequence
from typing import Any

from relay2py.ir import FLOATS, INTEGERS, TensorType, TupleType
from relay2py.ops import arith, kit
from relay2py.ops.arith import unfused
from relay2py.ops.attributes import DType, Ints
from relay2py.ops.kit import Expr, Extent, Tensor
from relay2py.ops.lazy import tirx
from relay2py.ops.loops import Buffer, Loops, imperative
from relay2py.ops.positions import ravel
from relay2py.ops.table import define_op, require

KEY = TensorType((10,), "uint64")
ALL_ONES = 2**64 - 1
PARITY = 0x1BD11BDAA9FC1A22
ROTATIONS = ((14, 16), (52, 57), (23, 40), (5, 37), (25, 33), (46, 12), (58, 22), (32, 32))
ROUNDS = 20


def _word(value: int) -> Expr:
    return arith.number(value, "uint64")


def _named(loops: Loops, value: Expr) -> Expr:
    """Store a value in a cell. TVM inlines a `let`, which would double the code each round."""
    return loops.cell(value).value


def _encrypt(loops: Loops, key: Sequence[Expr], counter: Sequence[Expr]) -> list[Expr]:
    """Four words from TVM's variant of Threefry-4x64, which adds no key after the last round."""
    schedule = [*key, _named(loops, functools.reduce(operator.xor, key, _word(PARITY)))]
    words = list(counter)
    for step in range(ROUNDS):
        if step % 4 == 0:
            words = [arith.add(w, schedule[(step // 4 + i) % 5]) for i, w in enumerate(words)]
            words[3] = arith.add(words[3], step // 4)
        mixed = []
        for a, b, turn in zip(words[::2], words[1::2], ROTATIONS[step % 8]):
            b = _named(loops, b)
            total = _named(loops, arith.add(a, b))
            rotated = (b << _word(turn)) | (b >> _word(64 - turn))
            # The published cipher has `total` here. TVM stores that over `a`, then adds again.
            mixed += [total, _named(loops, arith.add(total, b) ^ rotated)]
        words = [mixed[i] for i in (0, 3, 2, 1)]
    return words


def _choose(loops: Loops, condition: Expr, a: Sequence[Expr], b: Sequence[Expr]) -> list[Expr]:
    return [_named(loops, arith.select(condition, x, y)) for x, y in zip(a, b, strict=True)]


def _read(loops: Loops, key: Buffer) -> list[Expr]:
    return [_named(loops, key[kit.index(i)]) for i in range(10)]


def _write(loops: Loops, key: Buffer, words: Sequence[Expr]) -> None:
    for i, word in enumerate(words):
        loops.store(key, [i], word)


def _path_is_full(key: Sequence[Expr]) -> Expr:
    return arith.equal(key[8], 0)  # TVM never looks at the second word of the marker.


def _descend(key: Sequence[Expr], *, right: bool) -> list[Expr]:
    """The key with one more step on its path."""
    path = [key[4] | key[8], key[5] | key[9]] if right else key[4:6]
    marker = key[8] >> _word(1), arith.select(arith.equal(key[8], 1), _word(1 << 63), 0)
    return [*key[:4], *path, *key[6:8], *marker]


def _with_room(loops: Loops, key: list[Expr], count: Expr) -> list[Expr]:
    """A key whose counter can advance by `count` without wrapping."""
    zeros = [_word(0)] * 2
    fresh = _encrypt(loops, key[:4], [_word(ALL_ONES)] * 4)
    restarted = [*fresh, *zeros, *zeros, _word(1 << 63), _word(0)]
    stepped = _descend([*key[:6], *zeros, *key[8:]], right=True)
    has_room = arith.less(key[7], arith.subtract(_word(ALL_ONES), count))
    return _choose(loops, has_room, key, _choose(loops, _path_is_full(key), restarted, stepped))


def _generate(key: Tensor, count: Extent) -> list[Tensor]:
    """The next key, and a vector of at least `count` random words."""
    count, blocks = kit.index(count), kit.ceil_div(count, 4)

    def write(loops: Loops, old: Buffer, new: Buffer, bits: Buffer) -> None:
        words = _with_room(loops, _read(loops, old), arith.cast(count, "uint64"))
        with loops.parallel(blocks, blocks * 100) as block:
            # A last, partial block moves only the last word of the counter.
            whole = block < count // 4
            steps = [kit.select(whole, block, 0)] * 3 + [kit.select(whole, block, block * 4)]
            counter = [arith.add(w, arith.cast(s, "uint64")) for w, s in zip(words[4:8], steps)]
            for i, word in enumerate(_encrypt(loops, words[:4], counter)):
                loops.store(bits, [block * 4 + i], word)
        advanced = arith.add(words[7], arith.cast(kit.index(blocks * 4), "uint64"))
        _write(loops, new, [*words[:6], _word(0), advanced, *words[8:]])

    return imperative([KEY, TensorType((blocks * 4,), "uint64")], [key], write, "threefry")


def _unit_interval(word: Expr, dtype: str) -> Expr:
    """A float in [0, 1), from the high bits of as much of the word as the float is wide."""
    width, fraction = (32, 23) if dtype == "float32" else (64, 52)
    unsigned = f"uint{width}"
    bits = arith.cast(word, unsigned) >> arith.number(width - fraction, unsigned)
    return arith.multiply(arith.cast(bits, dtype), 2.0**-fraction)


def _require_key(key: TensorType) -> None:
    message = f"the key must be {KEY}, not {key}"
    require(KEY.matches(key) and kit.equal(key.shape[0], 10), message, arg=0)


def _with_key(key: TensorType, shape: Sequence[Extent], dtype: str) -> TupleType:
    _require_key(key)
    for extent in shape:
        require(extent >= 0, f"the result's shape {tuple(shape)} has a negative extent")
    return TupleType((KEY, TensorType(tuple(shape), dtype)))


def generate_type(key: TensorType, *, out_shape: Ints) -> TupleType:
    return _with_key(key, out_shape, "uint64")


def generate_compute(out: Any, key: Tensor, *, out_shape: Ints) -> tuple[Tensor, Tensor]:
    next_key, bits = _generate(key, math.prod(out_shape))
    return next_key, kit.compute(out_shape, lambda *at: bits(ravel(at, out_shape)), "bits")


define_op("random.threefry_generate", generate_type, generate_compute)


def split_type(key: TensorType) -> TupleType:
    _require_key(key)
    return TupleType((KEY, KEY))


def split_compute(out: Any, key: Tensor) -> tuple[Tensor, ...]:
    def write(loops: Loops, old: Buffer, left: Buffer, right: Buffer) -> None:
        words = _read(loops, old)
        root = [*_encrypt(loops, words[:4], words[4:8]), *map(_word, (0, 0, 0, 0, 1 << 63, 0))]
        parent = _choose(loops, _path_is_full(words), root, words)
        _write(loops, left, _descend(parent, right=False))
        _write(loops, right, _descend(parent, right=True))

    return tuple(imperative([KEY, KEY], [key], write, "threefry_split"))


define_op("random.threefry_split", split_type, split_compute)


def _distribution_type(key: TensorType, *given: TensorType, shape: Ints, dtype: str) -> TupleType:
    dtype = dtype or "float32"
    require(dtype in ("float32", "float64"), f"out_dtype must be float32 or float64, not {dtype}")
    for arg, value in enumerate(given, 1):
        message = f"input {arg + 1} must be a {dtype} scalar, not {value}"
        require(value == TensorType((), dtype), message, arg=arg)
    return _with_key(key, shape, dtype)


def uniform_type(
    key: TensorType, low: TensorType, high: TensorType, *, out_shape: Ints, out_dtype: DType = ""
) -> TupleType:
    return _distribution_type(key, low, high, shape=out_shape, dtype=out_dtype)


def uniform_compute(
    out: Any, key: Tensor, low: Tensor, high: Tensor, *, out_shape: Ints
) -> tuple[Tensor, Tensor]:
    next_key, bits = _generate(key, math.prod(out_shape))

    def element(*at: Expr) -> Expr:
        unit = _unit_interval(bits(ravel(at, out_shape)), out.fields[1].dtype)
        return arith.add(unfused(arith.multiply(unit, arith.subtract(high(), low()))), low())

    return next_key, kit.compute(out_shape, element, "uniform")


define_op("random.uniform", uniform_type, uniform_compute)


def normal_type(
    key: TensorType, mean: TensorType, scale: TensorType, *, out_shape: Ints, out_dtype: DType = ""
) -> TupleType:
    return _distribution_type(key, mean, scale, shape=out_shape, dtype=out_dtype)


def normal_compute(
    out: Any, key: Tensor, mean: Tensor, scale: Tensor, *, out_shape: Ints
) -> tuple[Tensor, Tensor]:
    count = math.prod(out_shape)
    next_key, bits = _generate(key, 2 * count)

    def box_muller(*at: Expr) -> Expr:
        first = ravel(at, out_shape)
        u, v = (_unit_interval(bits(i), out.fields[1].dtype) for i in (first, first + count))
        radius = tirx.sqrt(arith.multiply(-2.0, tirx.log(arith.subtract(1.0, u))))
        standard = radius * tirx.sin(arith.multiply(2 * math.pi, v))
        return arith.add(unfused(arith.multiply(standard, scale())), mean())

    return next_key, kit.compute(out_shape, box_muller, "normal")


define_op("random.normal", normal_type, normal_compute)


def multinomial_type(key: TensorType, probs: TensorType, *, num_samples: int = 1) -> TupleType:
    kit.require_dtype(probs, (*FLOATS, *INTEGERS), "a tensor of numbers", 1)
    message = f"the last axis of {probs} must have at least one probability"
    require(probs.rank >= 1 and probs.shape[-1] >= 1, message, arg=1)
    return _with_key(key, (*probs.shape[:-1], num_samples), "int32")


def _draw(loops: Loops, cumulative: Buffer, classes: Extent, unit: Expr) -> Expr:
    """The class whose running total is least above `unit`, or 0 if none is."""
    best, least = loops.cell(0), loops.cell(arith.number(1, "float32"))
    with loops.serial(classes) as i:
        gap = _named(loops, cumulative[i] - unit)
        with loops.when((gap > 0) & (gap < least.value)):
            best.value, least.value = i, gap
    return arith.cast(best.value, "int32")


def multinomial_compute(out: Any, key: Tensor, probs: Tensor) -> tuple[Tensor, Tensor]:
    result, classes = out.fields[1], kit.shape_of(probs)[-1]
    next_key, bits = _generate(key, result.size)

    def write(loops: Loops, weights: Buffer, words: Buffer, samples: Buffer) -> None:
        cumulative = loops.buffer([classes], "float32")
        with loops.grid(result.shape[:-1]) as row:
            total, running = (loops.cell(arith.number(0, "float32")) for _ in range(2))
            with loops.serial(classes) as i:
                weight = arith.maximum(arith.cast(weights[(*row, i)], "float32"), 0.0)
                loops.store(cumulative, [i], weight)
                total.value += cumulative[i]
            with loops.serial(classes) as i:
                running.value += cumulative[i] / total.value
                loops.store(cumulative, [i], running.value)
            with loops.serial(result.shape[-1]) as sample:
                word = words[ravel([*row, sample], result.shape)]
                unit = _named(loops, _unit_interval(word, "float32"))
                loops.store(samples, [*row, sample], _draw(loops, cumulative, classes, unit))

    return next_key, imperative([result], [probs, bits], write, "multinomial")[0]


define_op("random.multinomial", multinomial_type, multinomial_compute)
