"""Calls as older TVMs printed them, beside their spelling in TVM 0.19."""

import json

import numpy as np
import pytest
from support import assert_close, random, run

from relay2py import ir
from relay2py.ir.structure import structurally_equal
from relay2py.readers.text import parse_text
from relay2py.readers.upgrade import release_of

NMS = "vision.non_max_suppression"
WEIGHT = "Tensor[(4, 8, 3, 3), float32]"

UPGRADES = [
    ("scatter(%a, %b, %c, axis=1)", 'scatter_elements(%a, %b, %c, axis=1, reduction="update")'),
    ("scatter_add(%a, %b, %c)", 'scatter_elements(%a, %b, %c, reduction="add")'),
    (
        "scatter_nd(%a, %b, out_shape=[4])",
        'scatter_nd(broadcast_to(cast_like(0, %a), shape=[4]), %b, %a, mode="add")',
    ),
    ("contrib.adaptive_avg_pool2d(%a)", "nn.adaptive_avg_pool2d(%a)"),
    ("contrib.ndarray_size(%a)", "ndarray_size(%a)"),
    (
        'image.resize(%a, size=[2, 2], method="BILINEAR", align_corners=False)',
        'image.resize2d(%a, size=[2, 2], method="linear", rounding_method="",'
        ' coordinate_transformation_mode="asymmetric")',
    ),
    (
        'image.resize(%a, method="bicubic", bicubic_alpha=-1f, rounding_method="ceil")',
        'image.resize2d(%a, method="cubic", cubic_alpha=-1f, rounding_method="ceil")',
    ),
    ('image.resize3d(%a, method="trilinear")', 'image.resize3d(%a, method="linear")'),
    (
        'nn.upsampling(%a, scale=2, method="NEAREST_NEIGHBOR")',
        'nn.upsampling(%a, scale_h=2, scale_w=2, method="nearest_neighbor")',
    ),
    ("nn.pad(%a, pad_width=[[0, 1]])", "nn.pad(%a, 0f, pad_width=[[0, 1]])"),
    ("nn.pad(%a, pad_value=0.1f, pad_width=[])", "nn.pad(%a, 0.1f64, pad_width=[])"),
    ("reshape(%a, newshape=[0], reverse=False)", "reshape(%a, newshape=[0])"),
    ("reshape(%a, newshape=[0], reverse=True)", "contrib_reverse_reshape(%a, newshape=[0])"),
    (
        "_contrib_reverse_reshape(%a, newshape=[0], reverse=True)",
        "contrib_reverse_reshape(%a, newshape=[0])",
    ),
    ("reshape(%a, meta[relay.Constant][0], newshape=[2])", "reshape(%a, newshape=[2])"),
    ("reshape(%a, %b, newshape=None)", "dyn.reshape(%a, %b, newshape=None)"),
    (
        "strided_slice(%a, %b, %b, %b, begin=[0], end=[1], strides=[1])",
        "strided_slice(%a, begin=[0], end=[1], strides=[1])",
    ),
    (
        "strided_slice(%a, %b, %c, %b, begin=None, end=[1], strides=None)",
        "dyn.strided_slice(%a, %b, %c, %b, begin=None, end=None, strides=None)",
    ),
    ("topk(%a)", "topk(%a, k=1)"),
    ("vision.get_valid_counts(%a, score_threshold=0.5f)", "vision.get_valid_counts(%a, 0.5f)"),
    (
        f"{NMS}(%a, %b, %c, 5, max_output_size=None, iou_threshold=0.25f)",
        f"{NMS}(%a, %b, %c, 5, 0.25f)",
    ),
    (
        f"{NMS}(%a, %b, top_k=2)",
        f'{NMS}(%a, %b, cumsum(cast(ones_like(take(%a, 0, axis=2)), dtype="int32"), axis=1,'
        " exclusive=True), -1, 0.5f, top_k=2).0",
    ),
    (
        "qnn.dequantize(%a, input_zero_point=3, input_scale=0.5f)",
        "qnn.dequantize(%a, 0.5f, 3)",
    ),
    (
        "qnn.dense(%a, %b, input_scale=2f, kernel_scale=4f, input_zero_point=1,"
        " kernel_zero_point=3, units=8)",
        "qnn.dense(%a, %b, 1, 3, 2f, 4f, units=8)",
    ),
    (
        "qnn.concatenate(%a, input_scales=[1f, 2f], input_zero_points=[3, 4], output_scale=5f,"
        " output_zero_point=6)",
        "qnn.concatenate(%a, (1f, 2f), (3, 4), 5f, 6)",
    ),
    ("qnn.leaky_relu(%a, %b, %c)", "qnn.leaky_relu(%a, %b, %c, %b, %c)"),
    ("on_device(%a, device_type=1, is_fixed=True)", "on_device(%a)"),
    ('nn.dense(%a, %b, auto_scheduler_rewritten_layout="")', "nn.dense(%a, %b)"),
]


def program(body, params="%a, %b, %c"):
    return f"def @main({params}) {{ {body} }}\n"


def attributes(text):
    """Those of the last call."""
    return parse_text(text).functions["main"].body.bindings[-1].value.attrs


def stamp(version):
    nodes = [{"type_key": ""}, {"type_key": "Map"}]
    document = {"root": 1, "nodes": nodes, "attrs": {"tvm_version": version}}
    return "#[metadata]\n" + json.dumps(document)


@pytest.mark.filterwarnings("ignore::relay2py.ir.RelayWarning")
@pytest.mark.parametrize(("old", "new"), UPGRADES, ids=[old[:30] for old, _ in UPGRADES])
def test_upgrade(old, new):
    assert structurally_equal(parse_text(program(old)), parse_text(program(new)))


def test_a_dynamic_resize_gains_a_region():
    (binding,) = parse_text(program("dyn.image.resize(%a, %b)")).functions["main"].body.bindings
    assert binding.value.op == "dyn.image.resize2d"
    assert binding.value.args[2].data.tolist() == [0, 0, 0, 0]
    assert len(binding.origin.args) == 3


def test_an_old_attribute_of_the_wrong_type():
    with pytest.raises(ir.RelayError, match="pad_value must be a number"):
        parse_text(program('nn.pad(%a, pad_value="zero")'))


def test_releases():
    versions = ["0.7.0", "0.8.dev0", "0.8.0", "0.19.0", ""]
    assert [release_of(version) for version in versions] == [7, 7.5, 8, 19, 19]


SQUARE = "nn.batch_matmul(%a, %a)"


@pytest.mark.parametrize(
    ("text", "transposed"),
    [
        (program(SQUARE), False),
        (program(SQUARE) + stamp("0.8.0"), False),
        (program(SQUARE) + stamp("0.8.dev0"), True),
        ("v0.0.4\n" + program(SQUARE), True),
        (program(f"image.resize(%a); {SQUARE}"), True),
        (
            program(f"nn.batch_matmul(%a, %b, transpose_b=True); {SQUARE}") + stamp("0.8.dev0"),
            False,
        ),
        *[
            (
                program(
                    f"nn.batch_matmul(%a, %b) /* ty=Tensor[(1, 2, {columns}), int8] */; {SQUARE}",
                    "%a, %b: Tensor[(1, 5, 3), int8]",
                ),
                columns == 5,
            )
            for columns in (5, 3)
        ],
    ],
)
def test_batch_matmul_transposed_its_second_argument_before_0_8(text, transposed):
    assert attributes(text).get("transpose_b", False) is transposed


@pytest.mark.parametrize(
    ("call", "version", "layout"),
    [
        ('nn.conv2d_transpose(%a, %b, kernel_layout="HWOI")', "0.8.0", "HWIO"),
        ('nn.conv2d_transpose(%a, %b, kernel_layout="HWOI")', "0.9.0", "HWOI"),
        ("nn.conv2d_transpose(%a, %b)", "0.8.0", None),
        ("nn.conv2d_transpose(%a, %b)", "0.10.0", "OIHW"),
        ("nn.conv2d_transpose(%a, %b)", "0.12.0", None),
        ('nn.conv1d_transpose(%a, %b, kernel_layout="OIW")', "0.11.0", "IOW"),
        ('nn.conv1d_transpose(%a, %b, kernel_layout="OIW")', "0.12.0", "OIW"),
    ],
)
def test_kernel_layouts_of_transposed_convolutions(call, version, layout):
    assert attributes(program(call) + stamp(version)).get("kernel_layout") == layout


@pytest.mark.parametrize(("channels", "layout"), [(8, "IOHW"), (4, "OIHW")])
def test_a_noted_type_shows_a_swapped_layout(channels, layout):
    call = (
        f'nn.conv2d_transpose(%a, %w, channels={channels}, kernel_layout="OIHW")'
        f" /* ty=Tensor[(1, {channels}, 5, 5), float32] */"
    )
    assert attributes(program(call, f"%a, %w: {WEIGHT}"))["kernel_layout"] == layout


def test_old_scatter_nd_adds_into_zeros():
    result = run("scatter_nd(%a, %i, out_shape=[4])", a=np.float32([1, 2, 4]), i=[[3, 0, 3]])
    assert_close(result, np.float32([2, 0, 0, 5]))


def test_old_nearest_resize_takes_the_floor():
    image = random(1, 1, 2, 2)
    body = 'image.resize(%a, size=[6, 6], method="NEAREST_NEIGHBOR", align_corners=False)'
    assert_close(run(body, a=image), image.repeat(3, axis=2).repeat(3, axis=3))


def test_old_pad_keeps_a_large_integer():
    result = run("nn.pad(%a, pad_value=16777217f, pad_width=[[1, 0]])", a=np.int32([7]))
    assert_close(result, np.int32([16777217, 7]))


def test_old_suppression_gives_positions():
    boxes = np.float32([[[0, 0.5, 0, 0, 4, 4], [0, 0.9, 0, 0, 4, 5], [0, 0.7, 8, 8, 9, 9]]])
    assert_close(run(f"{NMS}(%a, %n)", a=boxes, n=np.int32([3])), np.int32([[1, 2, -1]]))
