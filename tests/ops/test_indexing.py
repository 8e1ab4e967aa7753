"""Gathering, scattering and sparse operators, against NumPy."""

import numpy as np
import pytest
from support import assert_close, random, run

from relay2py import RelayError

X = random(3, 4, 2)
WILD = np.int32([[-5, 1], [3, 100]])
ALONG = random(3, 5, 2, dtype="int64") % 4
POINTS = np.int32([[2, 0, 2], [3, 1, 3]])
ORDER = np.int32([2, 0, 3, 1])


def each_way(test):
    return pytest.mark.parametrize("dynamic", [False, True])(test)


@pytest.mark.parametrize("how", ["static", "dynamic", "folded"])
def test_gathering(how):
    cases = {
        "take(%x, %wild, axis=-2)": np.take(X, WILD, 1, mode="clip"),
        'take(%x, %wild, mode="wrap")': np.take(X, WILD, mode="wrap"),
        'take(%x, 2, axis=0, mode="fast")': X[2],
        "take(%x, %along, axis=1, batch_dims=1)": np.stack([x[i] for x, i in zip(X, ALONG)]),
        "gather(%x, %along, axis=1)": np.take_along_axis(X, ALONG, 1),
        "gather_nd(%x, %points)": X[tuple(POINTS)],
        "gather_nd(%x, take(%points, %last, axis=0), batch_dims=1)": X[range(3), POINTS[1]],
        "adv_index((%x, %last, %order))": X[[1], ORDER],
        "unravel_index(%order, shape_of(%wild))": np.int32(np.unravel_index(ORDER, (2, 2))),
        "unravel_index(5, shape_of(%wild))": np.int32([0, 1]),
        "invert_permutation(%order)": np.int32(np.argsort(ORDER)),
        "argwhere(%along)": np.int32(np.argwhere(ALONG)),
        "argwhere(zeros_like(%x))": np.zeros((0, 3), "int32"),
    }
    inputs = {"x": X, "wild": WILD, "along": ALONG, "points": POINTS, "order": ORDER}
    dynamic = ["x", "wild", "along", "order"] if how == "dynamic" else ()
    bound = list(inputs) if how == "folded" else ()
    results = run(f"({', '.join(cases)})", dynamic=dynamic, bound=bound, last=[1], **inputs)
    assert_close(results, tuple(cases.values()), 0)


COMBINE = {
    "update": lambda old, new: new,
    "add": np.add,
    "mul": np.multiply,
    "min": np.minimum,
    "max": np.maximum,
    "mean": lambda old, new: (old + new) / 2,
}


@pytest.mark.parametrize("how", COMBINE)
def test_scattering_applies_updates_in_order(how):
    indices, updates, rows = ALONG[:2, :, :1] - 2, random(2, 5, 1), random(3, 2)
    elements, slices = X.copy(), X.copy()
    for i, j, k in np.ndindex(indices.shape):
        place = i, indices[i, j, k], k
        elements[place] = COMBINE[how](elements[place], updates[i, j, k])
    mode = "update" if how == "mean" else how
    for place, row in zip(zip(*POINTS), rows):
        slices[place] = COMBINE[mode](slices[place], row)
    body = f"""(scatter_elements(%x, %i, %u, axis=1, reduction="{how}"),
        scatter_nd(%x, %points, %rows, mode="{mode}"))"""
    dynamic = ["x", "i", "u", "rows"] if how == "add" else ()
    results = run(body, dynamic=dynamic, x=X, i=indices, u=updates, points=POINTS, rows=rows)
    assert_close(results, (elements, slices))


def test_scattering_constants():
    body = "scatter_elements(%x, %i, %u)"
    for indices, expected in ([-1, 0], [8, 0, 3, 7]), ([1, 1], [2, 8, 3, 1]):
        result = run(body, bound="xiu", x=ORDER, i=indices, u=np.int32([7, 8]))
        assert_close(result, np.int32(expected))


def test_sparse_to_dense():
    body = """(sparse_to_dense(%i, %v, 9f, output_shape=[2, 2]),
        dyn.sparse_to_dense(%i, %v, 9f, %s), sparse_to_dense(1, 5, 0, output_shape=[3]))"""
    dense = np.float32([[9, 1], [2, 9]])
    results = run(body, i=[[0, 1], [1, 0]], v=np.float32([1, 2]), s=[2, 2])
    assert_close(results, (dense, dense, np.int32([0, 5, 0])))


@pytest.mark.parametrize(
    "body",
    [
        'take(%x, %i, mode="fast")',
        "gather(%x, %i, axis=0)",
        "gather_nd(%x, expand_dims(%i, axis=0))",
        "adv_index((%x, %i))",
        "scatter_elements(%x, %i, %x)",
        "scatter_nd(%x, expand_dims(%i, axis=0), %x)",
        "sparse_to_dense(%i, %x, 0f, output_shape=[2])",
        "invert_permutation(%i)",
    ],
)
def test_an_index_out_of_range_is_an_error(body):
    with pytest.raises(RelayError, match="out of range") as caught:
        run(body, x=random(2), i=[0, 2**40])
    assert caught.value.line == 2


@each_way
def test_an_empty_axis_cannot_be_read(dynamic):
    with pytest.raises(RelayError, match="take"):
        run("take(%x, 0)", dynamic=dynamic, x=random(0))


@each_way
def test_coordinate_lists(dynamic):
    body = "(sparse_fill_empty_rows(%i, %v, %shape, %default), sparse_reshape(%i, %shape, %new))"
    indices = np.int64([[1, 2], [1, 0], [4, 1]])
    results = run(
        body, dynamic=dynamic, i=indices, v=[5, 6, 7], shape=[6, 3], default=[9], new=[2, -1]
    )
    filled = [[0, 0], [1, 2], [1, 0], [2, 0], [3, 0], [4, 1], [5, 0]], [9, 5, 6, 9, 9, 7, 9]
    moved = np.unravel_index(np.ravel_multi_index(indices.T, (6, 3)), (2, 9))
    assert_close(results, ((*filled, [1, 0, 1, 1, 0, 1]), (np.transpose(moved), [2, 9])))


def test_sparse_reshape_carries_coordinates_that_are_too_large():
    body = "(sparse_reshape(%i, %old, %old).0, sparse_reshape(%i, %old, %new).0)"
    results = run(body, i=[[1, 9]], old=[2, 3], new=[3, 2])
    assert_close(results, (np.int64([[1, 9]]), np.int64([[6, 0]])))
    with pytest.raises(RelayError, match="as many elements"):
        run(body, i=[[1, 2]], old=[2, 3], new=[0, -1])


def sparse(rows, columns, block=()):
    """A random matrix, and it as data, indices and indptr."""
    height, width = block or (1, 1)
    present = random(rows, columns, dtype="bool")
    blocks = random(rows, columns, height, width) * present[:, :, None, None]
    return blocks.transpose(0, 2, 1, 3).reshape(rows * height, -1), {
        "data": blocks[present].reshape(-1, *block),
        "indices": np.int32(np.nonzero(present)[1]),
        "indptr": np.int32([0, *present.sum(1).cumsum()]),
    }


@each_way
def test_compressed_rows(dynamic):
    (matrix, parts), x = sparse(5, 5), random(5, 5, seed=1)
    body = """(nn.sparse_dense(%x, %data, %indices, %indptr),
        nn.sparse_add(%x, %data, %indices, %indptr),
        nn.sparse_transpose(%data, %indices, %indptr))"""
    present = matrix.T != 0
    transposed = matrix.T[present], np.int32(np.nonzero(present)[1])
    transposed += (np.int32([0, *present.sum(1).cumsum()]),)
    assert_close(run(body, dynamic=dynamic, x=x, **parts), (x @ matrix.T, x + matrix, transposed))


def test_compressed_blocks():
    (matrix, parts), x = sparse(3, 4, (2, 3)), random(5, 12)
    result = run("nn.sparse_dense(%x, %data, %indices, %indptr, sparse_lhs=True)", x=x, **parts)
    assert_close(result, matrix @ x.T)


@pytest.mark.parametrize(("layout", "size"), [("NHWC", 1), ("NHWC", 3), ("NCHW", 3)])
def test_sparse_convolution(layout, size):
    (matrix, parts), x = sparse(3, 4 * size * size, (2, 1)), random(2, 4, 4, 4)
    order = "".join(axis for axis in layout if axis != "N")
    weight = matrix.reshape(6, *[4 if axis == "C" else size for axis in order])
    padded = np.pad(x, [(size // 2,) * 2 if axis in "HW" else (0, 0) for axis in layout])
    spatial = layout.index("H"), layout.index("W")
    windows = np.lib.stride_tricks.sliding_window_view(padded, (size, size), spatial)
    taps = order.replace("H", "y").replace("W", "x")
    expected = np.einsum(f"{layout}yx,O{taps}->{layout.replace('C', 'O')}", windows, weight)
    attrs = f'layout="{layout}", kernel_size=[{size}, {size}]'
    result = run(f"nn.sparse_conv2d(%x, %data, %indices, %indptr, {attrs})", x=x, **parts)
    assert_close(result, expected)


@pytest.mark.parametrize(
    "call", ["nn.sparse_dense(%x, ", "nn.sparse_add(%x, ", "nn.sparse_transpose("]
)
@pytest.mark.parametrize(
    ("indices", "indptr", "message"),
    [([0, 2**30], [0, 1, 2], "out of range"), ([0, 1], [2**30, -4, 2], "indptr must rise")],
)
def test_malformed_rows_are_an_error(call, indices, indptr, message):
    with pytest.raises(RelayError, match=message):
        run(f"{call}%d, %i, %p)", x=random(2, 2), d=random(2), i=indices, p=indptr)
