"""Where TVM's Python functions differed from the operators that they called.

An operator that is not here takes its inputs and then its attributes, with its own defaults.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Spelling:
    # The function's first parameters; the rest follow in the operator's order. In `a=b`, the
    # operator calls it `a` and the function `b`. In `=b`, the function takes `b` and ignores it.
    order: str = ""
    defaults: Mapping[str, Any] = field(default_factory=dict)
    # For an input given as numbers: its dtype, or the parameter whose dtype it has.
    dtypes: Mapping[str, str] = field(default_factory=dict)
    # The inputs of the `dyn.` form, which is called if an attribute is given as an expression.
    dynamic: str = ""
    # The size of the `TupleWrapper`, or a function of the arguments that gives it. 0 for none.
    results: int | Callable[[Mapping[str, Any]], int] = 0
    op: str = ""  # The operator, where the function had another name.


def _pieces(args: Mapping[str, Any]) -> int:
    sections = args["indices_or_sections"]
    return sections if isinstance(sections, int) else len(sections) + 1


_INT32 = {"dtype": "int32"}
_OUT_INT32 = {"out_dtype": "int32"}
_BITSERIAL = {"pack_dtype": "uint32", "out_dtype": "int16"}
_RESIZE = {"rounding_method": ""}
_SCALES = dict.fromkeys(["scale_d", "scale_h", "scale_w"], "float64")

SPELLINGS = {
    "zeros": Spelling(dynamic="shape"),
    "ones": Spelling(dynamic="shape"),
    "full": Spelling(dynamic="fill_value shape"),
    "reshape": Spelling(dynamic="data newshape"),
    "reverse_reshape": Spelling(op="contrib_reverse_reshape"),
    "squeeze": Spelling(dynamic="data axis"),
    "expand_dims": Spelling(dynamic="data axis"),
    "tile": Spelling(dynamic="data reps"),
    "broadcast_to": Spelling(dynamic="data shape"),
    "one_hot": Spelling(dynamic="indices on_value off_value depth"),
    "strided_set": Spelling(defaults={"strides": [1]}),
    "shape_of": Spelling(defaults=_INT32),
    "ndarray_size": Spelling(defaults=_INT32),
    "argsort": Spelling(defaults=_INT32),
    "topk": Spelling(
        defaults={"k": 1, **_INT32},
        dynamic="data k",
        results=lambda args: 2 * (args["ret_type"] == "both"),
    ),
    "split": Spelling(results=_pieces),
    "meshgrid": Spelling(results=lambda args: len(args["data"])),
    "unique": Spelling("data sorted=is_sorted", results=lambda args: 4 + args["return_counts"]),
    "gather": Spelling("data axis indices"),
    "dft": Spelling(results=2),
    "sparse_reshape": Spelling(results=2),
    "sparse_to_dense": Spelling(
        "sparse_indices output_shape sparse_values",
        defaults={"default_value": 0},
        dtypes={"default_value": "sparse_values"},
        dynamic="sparse_indices sparse_values default_value output_shape",
    ),
    "device_copy": Spelling("data =src_device =dst_device"),
    "annotation.on_device": Spelling("body =device", op="on_device"),
    "nn.pad": Spelling(
        "data pad_width", defaults={"pad_value": 0}, dynamic="data pad_width pad_value"
    ),
    "nn.batch_norm": Spelling(results=3),
    "nn.dropout_raw": Spelling(op="nn.dropout"),
    "nn.leaky_relu": Spelling(defaults={"alpha": 0.01}),
    "nn.lrn": Spelling(defaults={"alpha": 1e-5}),
    "nn.batch_matmul": Spelling(defaults={"transpose_b": True}),
    "nn.upsampling": Spelling(dtypes=_SCALES, dynamic="data scale_h scale_w"),
    "nn.upsampling3d": Spelling(dtypes=_SCALES, dynamic="data scale_d scale_h scale_w"),
    "nn.bitpack": Spelling(defaults={"bit_axis": 2, "pack_type": "uint32"}),
    "nn.bitserial_conv2d": Spelling(defaults=_BITSERIAL),
    "nn.bitserial_dense": Spelling(defaults=_BITSERIAL),
    "nn.conv2d_backward_weight": Spelling(
        "grad data strides padding dilation groups channels kernel_size "
        "data_layout=grad_layout kernel_layout=data_layout out_layout=kernel_layout",
        defaults={"data_layout": "NCHW", "kernel_layout": "OIHW"},
    ),
    **{
        f"nn.contrib_{kind}_nchwc": Spelling(
            "data weight=kernel", {"data_layout": "NCHW8c"}, op=f"nn.contrib_{kind}_NCHWc"
        )
        for kind in ("conv2d", "depthwise_conv2d")
    },
    **{
        f"nn.{kind}_pool{form}": Spelling(defaults={"pool_size": 1})
        for kind in ("max", "avg")
        for form in ("1d", "2d", "3d", "2d_grad")
    },
    "image.resize1d": Spelling(defaults=_RESIZE),
    "image.resize2d": Spelling(
        defaults={**_RESIZE, "roi": (0.0,) * 4}, dtypes={"size": "int64"}, dynamic="data size roi"
    ),
    "image.resize3d": Spelling(defaults=_RESIZE),
    "vision.multibox_transform_loc": Spelling(results=2),
    "vision.get_valid_counts": Spelling(
        "data threshold=score_threshold", dtypes={"score_threshold": "float32"}, results=3
    ),
    "vision.non_max_suppression": Spelling(
        defaults={"max_output_size": -1, "iou_threshold": 0.5},
        dtypes={"iou_threshold": "float32"},
        results=lambda args: 2 * args["return_indices"],
    ),
    "vision.all_class_non_max_suppression": Spelling(
        defaults={"max_output_boxes_per_class": -1, "iou_threshold": -1, "score_threshold": -1},
        dtypes={"iou_threshold": "float32", "score_threshold": "float32"},
        results=lambda args: 2 if args["output_format"] == "onnx" else 3,
    ),
    "vision.regular_non_max_suppression": Spelling(results=4),
    "random.threefry_generate": Spelling("key out_shape=shape"),
    "random.uniform": Spelling(
        "key out_shape=shape out_dtype=dtype",
        defaults={"dtype": "float32", "low": 0.0, "high": 1.0},
        dtypes={"low": "dtype", "high": "dtype"},
    ),
    "random.normal": Spelling(
        "key out_shape=shape out_dtype=dtype",
        defaults={"dtype": "float32", "mean": 0.0, "scale": 1.0},
        dtypes={"mean": "dtype", "scale": "dtype"},
    ),
    "qnn.requantize": Spelling(defaults={"out_dtype": "int8"}),
    "qnn.conv2d": Spelling("data weight=kernel", _OUT_INT32),
    "qnn.conv2d_transpose": Spelling(defaults=_OUT_INT32),
    "qnn.dense": Spelling(defaults=_OUT_INT32),
    "qnn.batch_matmul": Spelling(
        "data=x weight=y input_zero_point=x_zero_point kernel_zero_point=y_zero_point "
        "input_scale=x_scale kernel_scale=y_scale",
        defaults={**_OUT_INT32, "transpose_b": True},
    ),
    "qnn.leaky_relu": Spelling("x alpha"),
    "qnn.avg_pool2d": Spelling(defaults={"count_include_pad": True, "layout": "NHWC"}),
}
