"""Each family of converters against ONNX Runtime, with open extents unless a case fixes them."""

import numpy as np
import pytest
from onnx_models import assert_matches, floats, model_of, results_of

import relay2py

IMAGE, ROWS = {"x": floats(2, 4, 7, 5)}, {"x": floats(3, 4, 6)}
KERNEL = {"w": floats(4, 2, 3, 2), "b": floats(4)}
EDGES = {"x": np.array([-np.inf, -100, -2.5, -0.5, 0, 1e-6, 1.5, 100, np.inf], "float32")}
BOXES = {
    "x": floats(2, 3, 9, 8),
    "r": np.array([[0, 0, 15, 12], [3, 2, 3.5, 2.5], [-5, 6, 9, 30]], "float32"),
    "i": np.array([1, 0, 1]),
}
HEADS = {name: floats(2, 5, 8, seed=seed) for seed, name in enumerate("qkv")}
SEEN = np.array([[True, False, True, True, False]] * 4 + [[False] * 5])

# The nodes, the inputs, the weights, and options for `model_of`.
CASES = {
    "softplus": ("s = Softplus(x) r = Round(x) y = Concat<axis=0>(s, r)", EDGES, {}, {}),
    "mod": ("y = Mod(x, m)", {"x": np.arange(-4, 5)}, {"m": [[3], [-3]]}, {}),
    "clip_7": ("y = Clip<min=-0.5>(x)", ROWS, {}, {"opset": 7}),
    "shape_arithmetic": (
        "s = Shape(x) n = Gather(s, last) h = Div(n, two) r = Shape<end=2>(x)"
        " t = Concat<axis=0>(r, h, two) y = Reshape(x, t)",
        ROWS,
        {"last": [-1], "two": [2]},
        {},
    ),
    "slice_back": (
        "y = Slice(x, a, b, c, d)",
        ROWS,
        {"a": [-9, 4], "b": [-99, 0], "c": [1, 2], "d": [-1, -3]},
        {},
    ),
    "split": ("y, z = Split<axis=2, num_outputs=2>(x)", IMAGE, {}, {"outputs": "y, z"}),
    "pad_reflect": ('y = Pad<mode="reflect">(x, p)', ROWS, {"p": [0, 1, 2, 0, 2, -1]}, {}),
    "pad_wrap": ('y = Pad<mode="wrap">(x, p)', ROWS, {"p": [0, 1, 2, 0, 2, 3]}, {}),
    "expand_tile": (
        "e = Expand(x, s) y = Tile(e, t)",
        {"x": floats(3, 1), "s": np.array([2, 1, 4])},
        {"t": [1, 2, 1]},
        {"fixed": True},
    ),
    "gather": ("y = Gather<axis=1>(x, i)", {**ROWS, "i": np.array([[-1, 0], [2, -4]])}, {}, {}),
    "gather_nd": (
        "y = GatherND<batch_dims=1>(x, i)",
        ROWS,
        {"i": [[[-1, 2]], [[0, -6]], [[3, 5]]]},
        {},
    ),
    "scatter_nd": (
        'y = ScatterND<reduction="max">(x, i, u)',
        ROWS,
        {"i": [[-1, 2], [2, 2]], "u": floats(2, 6)},
        {},
    ),
    "top_k_ties": (
        "y, z = TopK(x, k)",
        {"x": np.array([[1, 3, 3, 2, 3]], "float32")},
        {"k": [4]},
        {"outputs": "y, z"},
    ),
    "unique": (
        "y, a, b, c = Unique<sorted=0>(x)",
        {"x": np.array([4, 1, 4, 2, 1, 4])},
        {},
        {"outputs": "y, a, b, c", "fixed": True},
    ),
    "non_zero": ("p = Relu(x) y = NonZero(p)", ROWS, {}, {}),
    "log_sum_exp": ("y = ReduceLogSumExp<keepdims=0>(x, a)", ROWS, {"a": [0, -1]}, {}),
    "cum_sum": ("y = CumSum<reverse=1, exclusive=1>(x, a)", ROWS, {"a": 1}, {}),
    "softmax_11": ("y = Softmax(x)", ROWS, {}, {"opset": 11}),
    "layer_norm": (
        "y, m = LayerNormalization<axis=1>(x, g)",
        ROWS,
        {"g": floats(4, 6)},
        {"outputs": "y, m"},
    ),
    "group_norm": ("y = GroupNormalization<num_groups=2>(x, b, b)", IMAGE, {"b": floats(4)}, {}),
    "matmul": ("y = MatMul(x, z)", {"x": floats(2, 1, 3, 4), "z": floats(5, 4, 2)}, {}, {}),
    "gemm": (
        "y = Gemm<transA=1, alpha=0.5, beta=2.0>(x, w, c)",
        {"x": floats(4, 3)},
        {"w": floats(4, 5), "c": floats(5)},
        {},
    ),
    "det": ("y = Det(x)", {"x": floats(2, 4, 4)}, {}, {"fixed": True}),
    "conv_same": (
        'y = Conv<group=2, strides=[2, 3], auto_pad="SAME_LOWER">(x, w, b)',
        IMAGE,
        KERNEL,
        {},
    ),
    "conv_transpose": (
        'y = ConvTranspose<group=2, strides=[2, 2], auto_pad="SAME_UPPER">(x, w, b)',
        IMAGE,
        KERNEL,
        {},
    ),
    "max_pool_ceil": (
        "y = MaxPool<kernel_shape=[2, 2], strides=[2, 3], pads=[1, 1, 1, 1], ceil_mode=1>(x)",
        IMAGE,
        {},
        {},
    ),
    "max_pool_indices": (
        "y, i = MaxPool<kernel_shape=[3, 2], strides=[2, 2], storage_order=1>(x)",
        IMAGE,
        {},
        {"outputs": "y, i", "fixed": True},
    ),
    "average_same": (
        'y = AveragePool<kernel_shape=[3, 3], strides=[2, 2], auto_pad="SAME_UPPER">(x)',
        IMAGE,
        {},
        {},
    ),
    "resize_half": ('y = Resize<mode="linear">(x, , s)', IMAGE, {"s": [1, 1, 0.5, 0.5]}, {}),
    "resize_double": ('y = Resize<mode="linear">(x, , s)', IMAGE, {"s": [1.0, 1, 2, 2]}, {}),
    "resize_nearest": (
        'y = Resize<coordinate_transformation_mode="asymmetric", nearest_mode="floor">(x, , s)',
        IMAGE,
        {"s": [1.0, 1, 2, 3]},
        {},
    ),
    "resize_antialias": (
        'y = Resize<mode="cubic", antialias=1>(x, , , s)',
        IMAGE,
        {"s": [2, 4, 3, 8]},
        {"fixed": True},
    ),
    "grid_sample": (
        'y = GridSample<mode="cubic", padding_mode="reflection">(x, g)',
        IMAGE,
        {"g": floats(2, 3, 3, 2)},
        {"fixed": True},
    ),
    "roi_align": (
        "y = RoiAlign<output_height=2, output_width=3, spatial_scale=0.5>(x, r, i)",
        BOXES,
        {},
        {},
    ),
    "roi_align_10": (
        "y = RoiAlign<output_height=2, sampling_ratio=2, spatial_scale=0.5>(x, r, i)",
        BOXES,
        {},
        {"opset": 10, "fixed": True},
    ),
    "roi_align_max": (
        'y = RoiAlign<mode="max", output_width=2, spatial_scale=0.5>(x, r, i)',
        BOXES,
        {},
        {"fixed": True},
    ),
    "suppression": (
        "y = NonMaxSuppression(b, s, most, overlap)",
        {"b": floats(2, 12, 4), "s": floats(2, 3, 12)},
        {"most": [9], "overlap": [0.1]},
        {"fixed": True},
    ),
    "attention": (
        "y = Attention<q_num_heads=2, kv_num_heads=2, is_causal=1>(q, k, v, m)",
        HEADS,
        {"m": SEEN},
        {"opset": 23, "fixed": True},
    ),
    "attention_body": (
        "y = Attention<q_num_heads=2, kv_num_heads=2, softcap=2.0>(q, k, v)",
        HEADS,
        {},
        {"opset": 23, "fixed": True},
    ),
    "rotary": (
        "y = RotaryEmbedding(x, c, s, p)",
        {"x": floats(1, 2, 3, 4), "p": np.array([[4, 0, 2]])},
        {"c": floats(5, 2), "s": floats(5, 2, seed=1)},
        {"opset": 23, "fixed": True},
    ),
    "sequence": (
        "s = SplitToSequence<axis=1, keepdims=0>(x) e = SequenceErase(s)"
        " y = ConcatFromSequence<axis=0, new_axis=1>(e)",
        ROWS,
        {},
        {"fixed": True},
    ),
    "mel": (
        "y = MelWeightMatrix(bins, n, rate, low, high)",
        {},
        {"bins": 8, "n": 64, "rate": 8192, "low": 20.0, "high": 4000.0},
        {},
    ),
    "stft": (
        "y = STFT(x, step, w)",
        {"x": floats(2, 21, 1)},
        {"step": 3, "w": floats(8)},
        {"fixed": True},
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_an_operator_matches_onnx_runtime(name):
    nodes, inputs, weights, options = CASES[name]
    assert_matches(nodes, inputs, weights, **options)


@pytest.mark.parametrize("name", ["conv_same", "max_pool_ceil", "resize_half", "resize_nearest"])
def test_fixed_extents_take_another_way_to_the_same_result(name):
    nodes, inputs, weights, options = CASES[name]
    assert_matches(nodes, inputs, weights, **options, fixed=True)


def test_attention_is_one_kernel():
    nodes, inputs, weights, options = CASES["attention"]
    assert (
        "r2p.attention" in relay2py.compile(model_of(nodes, inputs, weights, **options)).__source__
    )


def test_an_even_window_of_lrn_reaches_further_ahead():
    x = IMAGE["x"]
    squares = np.pad(x**2, [(0, 0), (0, 1), (0, 0), (0, 0)])
    expected = x / (1 + (squares[:, :-1] + squares[:, 1:]) / 2) ** 0.75
    module = relay2py.compile(model_of("y = LRN<size=2, alpha=1.0>(x)", IMAGE))
    np.testing.assert_allclose(results_of(module, IMAGE)[0], expected, rtol=1e-5)


def test_random_numbers_follow_their_distributions_and_their_seeds():
    nodes = """
        y = RandomNormalLike<mean=3.0, scale=2.0, seed=1.0>(x)
        same = RandomNormalLike<mean=3.0, scale=2.0, seed=1.0>(x)
        u = RandomUniformLike<low=-1.0>(x)
        v = RandomUniformLike<low=-1.0>(x)
        c = Multinomial<sample_size=20000>(logits)
    """
    inputs, logits = {"x": floats(200, 100)}, np.log([[0.1, 0.6, 0.3]])
    model = model_of(nodes, inputs, {"logits": logits}, outputs="y, same, u, v, c")
    y, same, u, v, c = results_of(relay2py.compile(model), inputs)
    np.testing.assert_array_equal(y, same)
    np.testing.assert_allclose(
        [y.mean(), y.std(), u.mean(), u.std()], [3, 2, 0, 3**-0.5], atol=0.05
    )
    assert np.abs(u).max() < 1
    assert abs(np.corrcoef(u.ravel(), v.ravel())[0, 1]) < 0.03
    np.testing.assert_allclose(np.bincount(c[0]) / c.size, [0.1, 0.6, 0.3], atol=0.02)
