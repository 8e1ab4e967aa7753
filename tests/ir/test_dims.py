import operator

from hypothesis import given, settings
from hypothesis import strategies as st

from relay2py.ir import dims

N, M, K = dims.symbol("n"), dims.symbol("m"), dims.symbol("k", signed=True)
# Each is the symbolic function and its meaning on integers.
BINARY = [
    (operator.add, operator.add),
    (operator.sub, operator.sub),
    (operator.mul, operator.mul),
    (dims.minimum, min),
    (dims.maximum, max),
    (dims.equal, operator.eq),
    (lambda a, b: dims.ge0(a - b), operator.ge),
    (lambda a, b: dims.floordiv(a, b * b + 1), lambda a, b: a // (b * b + 1)),
    (lambda a, b: dims.floordiv(a * 6 + b, 3), lambda a, b: (a * 6 + b) // 3),
    (lambda a, b: dims.floordiv(a, -2) + b, lambda a, b: a // -2 + b),
    (lambda a, b: dims.select(dims.ge0(a), a, b), lambda a, b: a if a >= 0 else b),
]
LEAVES = st.sampled_from([N, M, K]) | st.integers(-4, 4)
TREES = st.recursive(LEAVES, lambda t: st.tuples(st.sampled_from(BINARY), t, t), max_leaves=8)


def fold(tree, side, leaf):
    if not isinstance(tree, tuple):
        return leaf(tree)
    return tree[0][side](fold(tree[1], side, leaf), fold(tree[2], side, leaf))


@settings(derandomize=True, deadline=None, max_examples=300)
@given(TREES, st.integers(0, 9), st.integers(0, 9), st.integers(-9, 9))
def test_simplifying_keeps_the_value_within_its_bounds(tree, n, m, k):
    values = {"n": n, "m": m, "k": k}

    def meaning(factor):
        if factor.kind == "symbol":
            return values[factor.key]
        return dims.FUNCTIONS[factor.kind](*dims.evaluate(factor.args, meaning))

    expected = fold(tree, 1, lambda leaf: values.get(str(leaf), leaf))
    symbolic = fold(tree, 0, lambda leaf: leaf)
    low, high = dims.bounds(symbolic)
    assert dims.evaluate(symbolic, meaning) == expected
    assert low <= expected <= high


def test_a_reshape_keeps_its_static_extents():
    assert (N * 384) // (N * 32) == 12
    assert (N * M * 384) // 384 == M * N
