"""Resizing and sampling, against NumPy, where each axis is a matrix of interpolation weights."""

import numpy as np
import pytest
from support import assert_close, random, run

from relay2py import RelayError

X = random(2, 3, 5, 4)
POSITIONS = {
    "half_pixel": lambda i, n, m: (i + 0.5) * n / m - 0.5,
    "pytorch_half_pixel": lambda i, n, m: ((i + 0.5) * n / m - 0.5) * (m > 1),
    "tf_half_pixel_for_nn": lambda i, n, m: (i + 0.5) * n / m,
    "asymmetric": lambda i, n, m: i * n / m,
    "align_corners": lambda i, n, m: i * (n - 1) / max(m - 1, 1),
}


def tent(distance):
    return np.maximum(1 - abs(distance), 0)


def keys(distance, alpha=-0.5):
    d = abs(distance)
    far = alpha * (d**3 - 5 * d**2 + 8 * d - 4) * (d < 2)
    return np.where(d <= 1, (alpha + 2) * d**3 - (alpha + 3) * d**2 + 1, far)


def weights(positions, size, kernel, border="edge"):
    """One row for each position, with the weight of each element of the axis."""
    reach = 4 * size
    elements = np.pad(np.eye(size), [(reach, reach), (0, 0)], border)
    return kernel(np.asarray(positions)[..., None] - np.arange(-reach, size + reach)) @ elements


def resized(x, target, mode, kernel):
    for axis, count in enumerate(target, 2):
        matrix = weights(
            POSITIONS[mode](np.arange(count), x.shape[axis], count), x.shape[axis], kernel
        )
        x = np.moveaxis(np.tensordot(matrix, x, (1, axis)), 0, axis)
    return x.astype("float32")


@pytest.mark.parametrize(
    ("sizes", "target", "mode", "method", "dynamic"),
    [
        ((5,), [8], "align_corners", "cubic", False),
        ((5, 4), [9, 3], "half_pixel", "linear", False),
        ((5, 4), [9, 3], "half_pixel", "cubic", True),
        ((5, 4), [1, 7], "pytorch_half_pixel", "linear", False),
        ((5, 4), [1, 7], "align_corners", "linear", False),
        ((5, 4), [3, 7], "tf_half_pixel_for_nn", "linear", False),
        ((3, 4, 2), [5, 3, 4], "asymmetric", "linear", False),
    ],
)
def test_interpolation(sizes, target, mode, method, dynamic):
    x, attrs = random(2, 3, *sizes), f'method="{method}", coordinate_transformation_mode="{mode}"'
    result = run(f"image.resize{len(sizes)}d(%x, size={target}, {attrs})", 0, dynamic, x=x)
    assert_close(result, resized(x, target, mode, tent if method == "linear" else keys))


def test_cubic_without_the_outside():
    x = random(1, 2, 5)
    matrix = weights(POSITIONS["half_pixel"](np.arange(8), 5, 8), 5, keys, "constant")
    result = run('image.resize1d(%x, size=[8], method="cubic", cubic_exclude=1)', 0, x=x)
    assert_close(result, (x @ matrix.T / matrix.sum(1)).astype("float32"))


def test_rounding_methods():
    x = np.array([[[10, 11, 2**40 + 1]]], "int64")
    # The positions are 0, 0.75, 1.5 and 2.25.
    picks = {
        "": [0, 0, 1, 2],
        "round": [0, 1, 2, 2],
        "round_prefer_floor": [0, 1, 1, 2],
        "round_prefer_ceil": [0, 1, 2, 2],
        "ceil": [0, 1, 2, 2],
    }
    attrs = 'size=[4], method="nearest_neighbor", coordinate_transformation_mode="asymmetric"'
    calls = ", ".join(f'image.resize1d(%x, {attrs}, rounding_method="{name}")' for name in picks)
    assert_close(run(f"({calls})", 0, x=x), tuple(x[..., chosen] for chosen in picks.values()))


def test_a_fractional_size_sets_the_scale():
    sizes = np.array([3.5, 6.25], "float32")
    rows, columns = (
        weights(POSITIONS["half_pixel"](np.arange(int(size)), extent, size), extent, tent)
        for size, extent in zip(sizes, X.shape[2:])
    )
    result = run("dyn.image.resize2d(%x, %sizes, %roi)", 0, x=X, sizes=sizes, roi=np.zeros(0))
    assert_close(result, (rows @ X @ columns.T).astype("float32"))


def cropped(image, box, target, fill):
    rows, columns = (np.linspace(*box[i::2], target[i]) * (image.shape[1 + i] - 1) for i in (0, 1))
    values = weights(rows, 5, tent) @ image @ weights(columns, 4, tent).T
    within = np.outer((rows >= 0) & (rows <= 4), (columns >= 0) & (columns <= 3))
    return np.where(within, values, fill).astype("float32")


def test_regions():
    boxes = np.array([[0.1, 0.25, 0.9, 1.5], [0.75, -0.5, 0, 0.5]], "float32")
    region = 'coordinate_transformation_mode="tf_crop_and_resize", extrapolation_value=7f'
    result = run(
        f"""(image.crop_and_resize(%x, %boxes, %which, crop_size=[3, 4], extrapolation_value=7f),
             image.resize2d(%x, size=[3, 4], roi=[0.1f, 0.25f, 0.9f, 1.5f], {region}),
             dyn.image.resize2d(%x, %size, %roi, {region}))""",
        0,
        x=X,
        boxes=boxes,
        which=np.array([1, 0], "int32"),
        size=np.array([3, 4]),
        roi=boxes[0],
    )
    crops = np.stack([cropped(image, box, (3, 4), 7) for image, box in zip(X[::-1], boxes)])
    whole = np.stack([cropped(image, boxes[0], (3, 4), 7) for image in X])
    assert_close(result, (crops, whole, whole))


@pytest.mark.parametrize("dynamic", [False, True])
def test_upsampling(dynamic):
    volume = random(1, 2, 2, 3, 2)
    result = run(
        """(nn.upsampling(%last, scale_h=2f, scale_w=3f, layout="NHWC"),
            nn.upsampling(%x, scale_h=0.5f, scale_w=1.5f, method="bilinear", align_corners=True),
            nn.upsampling3d(%volume, scale_d=2f, scale_h=1f, scale_w=2f, method="trilinear"))""",
        0,
        dynamic,
        x=X,
        last=X.transpose(0, 2, 3, 1),
        volume=volume,
    )
    expected = (
        X.repeat(2, 2).repeat(3, 3).transpose(0, 2, 3, 1),
        resized(X, (2, 6), "align_corners", tent),
        resized(volume, (4, 3, 4), "half_pixel", tent),
    )
    assert_close(result, expected)


def test_scales_known_at_run_time():
    volume = random(1, 1, 2, 3, 2)
    body = """(dyn.nn.upsampling(%x, %two, %two, scale_h=0f, scale_w=0f),
               dyn.nn.upsampling3d(%volume, %two, 1f, %two))"""
    result = run(body, 0, x=X, volume=volume, two=np.float32(2))
    halved = [0, 0, 0, 1]  # The floor of the positions -0.25, 0.25, 0.75 and 1.25.
    assert_close(result, (X.repeat(2, 2).repeat(2, 3), volume[:, :, halved][..., halved]))


def test_affine_grid():
    matrices = random(2, 2, 3)
    points = np.stack([*np.meshgrid(np.linspace(-1, 1, 4), np.linspace(-1, 1, 3)), np.ones((3, 4))])
    result = run("image.affine_grid(%m, target_shape=[3, 4])", 0, m=matrices)
    assert_close(result, np.einsum("nij,jyx->niyx", matrices, points).astype("float32"))


@pytest.mark.parametrize(
    ("sizes", "method", "padding", "border", "corners"),
    [
        ((5, 4), "bilinear", "zeros", "constant", True),
        ((5, 4), "bilinear", "reflection", "symmetric", False),
        ((5, 4), "bicubic", "reflection", "reflect", True),
        ((5, 4), "bicubic", "zeros", "constant", False),
        ((3, 5, 4), "nearest", "border", "edge", False),
    ],
)
def test_grid_sample(sizes, method, padding, border, corners):
    x, grid = random(1, 2, *sizes), random(1, len(sizes), *[3] * len(sizes))
    kernels = {
        "bilinear": tent,
        "bicubic": lambda d: keys(d, -0.75),
        "nearest": lambda d: abs(d) < 0.5,
    }
    points = np.broadcast_to(x[0], (3 ** len(sizes), *x.shape[1:]))
    for size, coordinate in zip(reversed(sizes), grid[0]):
        positions = (coordinate.ravel() + 1) * (size - corners) / 2 - (0 if corners else 0.5)
        points = np.einsum(
            "p...i,pi->p...", points, weights(positions, size, kernels[method], border)
        )
    attrs = f'method="{method}", padding_mode="{padding}", align_corners={corners}'
    layout = "NCHW" if len(sizes) == 2 else "NCDHW"
    result = run(f'image.grid_sample(%x, %grid, {attrs}, layout="{layout}")', 0, x=x, grid=grid)
    assert_close(result, points.T.reshape(1, 2, *grid.shape[2:]).astype("float32"))


def test_far_grid_points_read_nothing():
    grid = np.array([[[[1e30, -1e30, 0]], [[0, 0, 1e30]]]], "float32")
    result = run("image.grid_sample(%x, %grid)", 0, x=np.full((1, 1, 2, 2), np.inf), grid=grid)
    assert_close(result, np.zeros((1, 1, 1, 3)))


def test_dilation():
    w, wide = random(3, 2, 2), np.pad(X, [(0, 0), (0, 0), (1, 1), (0, 0)])
    lifted = [
        wide[..., 2 * i :, j:][..., :5:2, :3] + w[:, i, j, None, None] for i, j in np.ndindex(2, 2)
    ]
    body = "image.dilation2d(%x, %w, strides=[2, 1], padding=[1, 0], dilations=[2, 1])"
    assert_close(run(body, 0, x=X, w=w), np.max(lifted, axis=0))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ('image.resize2d(%x, size=[2, 2], method="area")', "method must be one of"),
        ("image.resize2d(%x, size=[2, 2, 2])", "size must have 2 values"),
        ("nn.upsampling(%x, scale_h=-1f, scale_w=1f)", "scale must be positive"),
        ("image.grid_sample(%x, %x)", "the grid must have shape"),
        ("image.crop_and_resize(%x, %boxes, %which, crop_size=[2, 2])", "out of range"),
        ("dyn.image.resize2d(%x, %which, %x)", "negative"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(RelayError, match=message):
        run(call, 0, x=X, boxes=random(2, 4), which=np.array([0, -1]))
