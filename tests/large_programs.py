"""Programs of any size. Each maker gives the text, and a function that checks `main`'s results."""

import numpy as np

VECTOR = "Tensor[(4), int32]"
STEPS = (("add", np.add), ("multiply", np.multiply), ("bitwise_xor", np.bitwise_xor))


def chain(size):
    lines = [f"%{i + 1} = {STEPS[i % 3][0]}(%{i}, %y);" for i in range(size)]
    body = "\n".join(["%0 = negative(%x);", *lines, f"%{size}"])

    def check(main):
        x, y = np.arange(4, dtype="int32"), np.array([3, 5, -7, 11], "int32")
        expected = -x
        for i in range(size):
            expected = STEPS[i % 3][1](expected, y)
        np.testing.assert_array_equal(main(x, y).numpy(), expected)

    return f"def @main(%x: {VECTOR}, %y: {VECTOR}) {{\n{body}\n}}", check


def branches(size, around="{}", factor=1):
    tests = [f"if (equal(%x, {i})) {{ add(%x, {2 * i + 1}) }} else " for i in range(size)]
    body = around.format("\n".join(tests) + "{ -1 }")

    def check(main):
        for x in (0, size // 2, size - 1, size):
            assert main(x).numpy() == factor * (3 * x + 1 if x < size else -1)

    return f"def @main(%x: int32) {{\n{body}\n}}", check


def inner_branches(size):
    return branches(size, "let %chosen = {};\nmultiply(%chosen, 2)", 2)


def wide_tuple(size):
    """A tuple as parameter, as input of `concatenate`, through a primitive, and as result."""
    whole = f"({', '.join([VECTOR] * size)})"
    negated = ", ".join(f"negative(%p.{i})" for i in range(size))
    text = f"""def @main(%t: {whole}) {{
      %f = fn (%p: {whole}, Primitive=1) {{ ({negated}) }};
      %negated = %f(%t);
      (%negated, concatenate(%t), concatenate(%negated), %t)
    }}"""

    def check(main):
        rows = np.arange(4 * size, dtype="int32").reshape(size, 4)
        negated, joined, both, same = main(tuple(rows))
        np.testing.assert_array_equal([row.numpy() for row in negated], -rows)
        np.testing.assert_array_equal([row.numpy() for row in same], rows)
        np.testing.assert_array_equal([joined.numpy(), -both.numpy()], [rows.ravel()] * 2)

    return text, check


PROGRAMS = {
    "chain": chain,
    "branches": branches,
    "inner-branches": inner_branches,
    "tuple": wide_tuple,
}
