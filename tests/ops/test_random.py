"""The generator against a version in Python integers."""

import functools
import operator

import numpy as np
import pytest
from support import assert_close, run

from relay2py import RelayError

MASK, TOP = 2**64 - 1, 2**63
TURNS = [(14, 16), (52, 57), (23, 40), (5, 37), (25, 33), (46, 12), (58, 22), (32, 32)]
SEED = [1, MASK, 3, TOP]
KEY = np.uint64([*SEED, 0, 0, 0, 8, TOP, 0])


def encrypt(key, x):
    keys = [*key, functools.reduce(operator.xor, key, 0x1BD11BDAA9FC1A22)]
    for step in range(20):
        if step % 4 == 0:
            x = [(x[i] + keys[(step // 4 + i) % 5] + (i == 3) * step // 4) & MASK for i in range(4)]
        for i, turn in zip((0, 2), TURNS[step % 8]):
            b = x[i + 1]
            x[i] = (x[i] + b) & MASK
            x[i + 1] = ((x[i] + b) ^ (b << turn | b >> 64 - turn)) & MASK
        x[1], x[3] = x[3], x[1]
    return x


def generate(key, count):
    key = [int(word) for word in key]
    whole = [[word + block for word in key[4:8]] for block in range(count // 4)]
    counters = [*whole, [*key[4:7], key[7] + count // 4 * 4]]
    words = [word for counter in counters for word in encrypt(key[:4], counter)]
    return np.uint64([*key[:6], 0, key[7] + -count // 4 * -4, *key[8:]]), np.uint64(words[:count])


def uniform(count, dtype="float32"):
    key, words = generate(KEY, count)
    unit = (words & 0xFFFFFFFF) // 2**9 / 2**23 if dtype == "float32" else words // 2**12 / 2**52
    return key, unit.astype(dtype)


@pytest.mark.parametrize("shape", [(0,), (2, 4), (3, 5)])
def test_generate(shape):
    key, words = generate(KEY, int(np.prod(shape)))
    got = run(f"random.threefry_generate(%k, out_shape={list(shape)})", k=KEY)
    assert_close(got, (key, words.reshape(shape)))


def test_a_full_counter_moves_down_the_path():
    full = np.uint64([*SEED, 0, 0, 0, MASK - 2, TOP, 0])
    got = run("random.threefry_generate(%k, out_shape=[4])", k=full)
    assert_close(got, generate([*SEED, TOP, 0, 0, 0, TOP // 2, 0], 4))


@pytest.mark.parametrize(
    ("tail", "left", "right"),
    [
        ([0, 0, 0, 8, 4, 0], [*SEED, 0, 0, 0, 8, 2, 0], [*SEED, 4, 0, 0, 8, 2, 0]),
        ([6, 0, 0, 0, 1, 0], [*SEED, 6, 0, 0, 0, 0, TOP], [*SEED, 7, 0, 0, 0, 0, TOP]),
        (
            [7, 0, 0, 0, 0, TOP],
            [*encrypt(SEED, [7, 0, 0, 0]), 0, 0, 0, 0, TOP // 2, 0],
            [*encrypt(SEED, [7, 0, 0, 0]), TOP, 0, 0, 0, TOP // 2, 0],
        ),
    ],
)
def test_split(tail, left, right):
    got = run("random.threefry_split(%k)", k=np.uint64(SEED + tail))
    assert_close(got, (np.uint64(left), np.uint64(right)))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_uniform_and_normal(dtype):
    given = f'%k, %a, %b, out_shape=[5, 6], out_dtype="{dtype}"'
    a, b = np.asarray([-0.7, 2.9], dtype)
    flat, bell = run(f"(random.uniform({given}), random.normal({given}))", k=KEY, a=a, b=b)
    key, unit = uniform(30, dtype)
    assert_close(flat, (key, unit.reshape(5, 6) * (b - a) + a), 0)
    key, unit = uniform(60, dtype)
    u, v = unit.reshape(2, 5, 6)
    expected = np.sqrt(-2 * np.log(1 - u)) * np.sin(2 * np.pi * v) * b + a
    assert_close(bell, (key, expected), 8 * np.finfo(dtype).eps)


def test_multinomial():
    weights = np.float32([[1, 0, 2, 1], [-5, 3, 0, 1]])
    key, unit = uniform(40)
    edges = np.maximum(weights, 0).cumsum(1) / 4
    picks = [np.searchsorted(e, u, "right") for e, u in zip(edges, unit.reshape(2, 20))]
    got = run("random.multinomial(%k, %p, num_samples=20)", dynamic=["p"], k=KEY, p=weights)
    assert_close(got, (key, np.int32(picks)))


def test_a_key_has_ten_words():
    with pytest.raises(RelayError, match="the key must be"):
        run("random.threefry_split(%k)", k=KEY[:4])
