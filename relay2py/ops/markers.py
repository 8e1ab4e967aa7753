"""Operators that told TVM's compiler something, and those of its virtual machine."""

from __future__ import annotations

from typing import Any, Literal

from relay2py import ir
from relay2py.ir import TensorType, TupleType
from relay2py.ops import kit
from relay2py.ops.attributes import DType
from relay2py.ops.creation import read_shape, require_scalar
from relay2py.ops.reshape import reshaped
from relay2py.ops.table import Builder, Fusion, Operand, define_macro, define_op, refuse_op

_KEEP_AS_FLOAT = 0  # The `kind` of a simulated quantisation that does nothing.


def _unchanged(builder: Builder, data: TensorType | TupleType) -> Operand:
    return data


def _compiler_region(
    builder: Builder, data: TensorType | TupleType, *, compiler: str = ""
) -> Operand:
    return data


def _cast_hint(builder: Builder, data: TensorType | TupleType, *, dtype: DType = "") -> Operand:
    return data


def _on_device(
    builder: Builder,
    body: TensorType | TupleType,
    *,
    constrain_result: bool = False,
    constrain_body: bool = True,
) -> Operand:
    return body


def _debug(builder: Builder, expr: TensorType | TupleType, *, debug_func: Any = None) -> Operand:
    return expr


for _name in ("bitpack_start", "bitpack_end", "checkpoint", "with_funcid"):
    define_macro(f"annotation.{_name}", _unchanged)
define_macro("annotation.compiler_begin", _compiler_region)
define_macro("annotation.compiler_end", _compiler_region)
define_macro("annotation.cast_hint", _cast_hint)
define_macro("on_device", _on_device)
define_macro("device_copy", _unchanged)
define_macro("debug", _debug)


def _any_type(data: TensorType | TupleType) -> ir.Type:
    return data


def _stop_each_field(builder: Builder, data: Operand) -> Operand | None:
    if not isinstance(data.type, TupleType):
        return None if isinstance(data.type, TensorType) else data
    fields = [builder.field(data, i) for i in range(len(data.type.fields))]
    return ir.Tuple(tuple([builder.call("annotation.stop_fusion", field) for field in fields]))


# A copy in a kernel of its own, so that nothing fuses across it.
define_op(
    "annotation.stop_fusion",
    _any_type,
    kit.pointwise(lambda x: x),
    expand=_stop_each_field,
    fusion=Fusion.BARRIER,
)


def _simulated_quantize(
    builder: Builder,
    data: Operand,
    dom_scale: Operand,
    clip_min: Operand,
    clip_max: Operand,
    *,
    kind: int,
    sign: bool = True,
    rounding: Literal["round"] = "round",
) -> Operand:
    """The data with the error that quantising it would bring."""
    for arg, value in enumerate((dom_scale, clip_min, clip_max), 1):
        require_scalar(value.type, f"input {arg + 1}", arg)
    if kind == _KEEP_AS_FLOAT:
        return data
    steps = builder.call("divide", data, dom_scale)
    clipped = builder.call("maximum", builder.call("minimum", steps, clip_max), clip_min)
    return builder.call("multiply", builder.call("round", clipped), dom_scale)


def _vm_shape_of(builder: Builder, tensor: Operand, *, dtype: DType = "") -> Operand:
    return builder.call("shape_of", tensor, dtype=dtype or "int64")


def _vm_reshape_tensor(
    builder: Builder, data: Operand, shape: Operand, *, newshape: Any = None
) -> Operand:
    return reshaped(builder, data, read_shape(builder, shape, 1))


define_macro("relay.op.annotation.simulated_quantize", _simulated_quantize)
define_macro("vm.shape_of", _vm_shape_of)
define_macro("vm.reshape_tensor", _vm_reshape_tensor)

_EARLIER = "convert the program as it was before TVM compiled it"
for _name in ("memory.alloc_storage", "memory.alloc_tensor", "memory.kill"):
    refuse_op(_name, f"it manages the memory of TVM's virtual machine; {_EARLIER}")
for _name in ("call_lowered", "vm.invoke_tvm_op"):
    refuse_op(_name, f"it calls a kernel that TVM has already lowered; {_EARLIER}")
for _name in ("auto_scheduler_layout_transform", "meta_schedule_layout_transform"):
    refuse_op(_name, f"it packs a weight for a schedule that TVM's tuner chose; {_EARLIER}")
refuse_op("parser.MetaRef", "it is a placeholder inside TVM's parser; write meta[...] instead")
