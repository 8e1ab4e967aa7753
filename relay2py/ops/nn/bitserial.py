"""Bit packing, and the products of numbers that are only a few bits wide.

A bit-serial product is the ordinary product of its operands' low bits. If it is `unipolar`, a
weight's bits stand for -1 and 1 in place of 0 and 1.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from relay2py.ir import INTEGERS, UNSIGNED, TensorType
from relay2py.ops import arith, kit, positions
from relay2py.ops.attributes import DType, Ints
from relay2py.ops.kit import Expr, Extent, Tensor
from relay2py.ops.layouts import parse_layout, replaced
from relay2py.ops.nn import sums
from relay2py.ops.nn.conv import Conv, conv_geometry, convolve
from relay2py.ops.nn.dense import dense_type, matmul_compute
from relay2py.ops.table import Fusion, define_op, require

MAX_BITS = 8


def _require_bits(tensor: TensorType, arg: int, name: str, bits: int) -> None:
    kit.require_dtype(tensor, INTEGERS, "an integer tensor", arg)
    require(1 <= bits <= MAX_BITS, f"{name} must be from 1 to {MAX_BITS}, not {bits}")


def _inserted(items: Sequence[Any], axis: int, item: Any) -> tuple[Any, ...]:
    return (*items[:axis], item, *items[axis:])


def bitpack_type(
    data: TensorType,
    *,
    bits: int = 1,
    pack_axis: int = 1,
    bit_axis: int = -1,
    pack_type: DType = "",
    name: str = "BitPack",
) -> TensorType:
    _require_bits(data, 0, "bits", bits)
    require(pack_type in UNSIGNED, f'pack_type must be an unsigned integer, not "{pack_type}"')
    axis, width = kit.axis_of(pack_axis, data.rank, "pack_axis"), arith.bits_of(pack_type)
    message = f"{data.shape[axis]} elements do not fill words of {width} bits"
    require(kit.equal(data.shape[axis] % width, 0), message, arg=0)
    words = replaced(data.shape, [axis], [data.shape[axis] // width])
    plane_axis = kit.axis_of(bit_axis, data.rank + 1, "bit_axis")
    return TensorType(_inserted(words, plane_axis, bits), pack_type)


def bitpack_compute(out: TensorType, data: Tensor, *, pack_axis: int, bit_axis: int) -> Tensor:
    """One plane of words for each bit. A word's first element is its highest bit."""
    axis, plane_axis, width = pack_axis % data.ndim, bit_axis % out.rank, arith.bits_of(out.dtype)

    def word(*at: Expr) -> Expr:
        rest = positions.replaced(at, plane_axis)

        def bit(k: Expr) -> Expr:
            element = kit.index(data(*replaced(rest, [axis], [rest[axis] * width + k])))
            return arith.cast(((element >> at[plane_axis]) & 1) << (width - 1 - k), out.dtype)

        return sums.total([width], bit)

    return kit.compute(out.shape, word, "bitpack")


def _low_bits(tensor: Tensor, bits: int) -> Tensor:
    return kit.compute(tensor.shape, lambda *at: kit.index(tensor(*at)) & (2**bits - 1), "low_bits")


@dataclass(frozen=True)
class _Weight:
    """A weight of `rank` dimensions, or one that nn.bitpack has packed along the given axes."""

    rank: int
    pack_axis: int
    bit_axis: int
    bits: int

    def shape(self, stored: Sequence[Extent], dtype: str) -> tuple[Extent, ...]:
        if len(stored) != self.rank + 1:
            return tuple(stored)
        message = f"weight_bits={self.bits}, but the packed weight has {stored[self.bit_axis]}"
        require(kit.equal(stored[self.bit_axis], self.bits), message, arg=1)
        words = positions.replaced(stored, self.bit_axis)
        return replaced(words, [self.pack_axis], [words[self.pack_axis] * arith.bits_of(dtype)])

    def values(self, weight: Tensor, unipolar: bool) -> Tensor:
        plain = _low_bits(weight, self.bits) if weight.ndim == self.rank else self._unpack(weight)
        if not unipolar:
            return plain
        return kit.compute(plain.shape, lambda *at: 2 * plain(*at) - (2**self.bits - 1), "signed")

    def _unpack(self, weight: Tensor) -> Tensor:
        width = arith.bits_of(str(weight.dtype))

        def element(*at: Expr) -> Expr:
            along = at[self.pack_axis]
            word = replaced(at, [self.pack_axis], [along // width])

            def bit(plane: Expr) -> Expr:
                packed = kit.index(weight(*_inserted(word, self.bit_axis, plane)))
                return ((packed >> (width - 1 - along % width)) & 1) << plane

            return sums.total([self.bits], bit)

        return kit.compute(self.shape(kit.shape_of(weight), str(weight.dtype)), element, "unpacked")


def _conv_parts(data: Sequence[Extent], weight: Any, **attrs: Any) -> tuple[Conv, _Weight]:
    # With NHWC data, Relay reads the weight as HWIO even if the attribute is left at its default.
    if (attrs["data_layout"], attrs["kernel_layout"]) == ("NHWC", "OIHW"):
        attrs["kernel_layout"] = "HWIO"
    layout = parse_layout(attrs["kernel_layout"], "OIHW", "kernel_layout")
    form = _Weight(len(layout.axes), layout.position("I"), len(layout.axes), attrs["weight_bits"])
    shape = form.shape(weight.shape, weight.dtype)
    return conv_geometry(2, data, shape, groups=1, dilation=(1,), **attrs), form


def bitserial_conv_type(
    data: TensorType,
    weight: TensorType,
    *,
    strides: Ints = (1, 1),
    padding: Ints = (0, 0),
    channels: int | None = None,
    kernel_size: Ints = (3, 3),
    activation_bits: int = 1,
    weight_bits: int = 1,
    data_layout: str = "NCHW",
    kernel_layout: str = "OIHW",
    pack_dtype: DType = "",
    out_dtype: DType = "",
    unipolar: bool = True,
) -> TensorType:
    _require_bits(data, 0, "activation_bits", activation_bits)
    _require_bits(weight, 1, "weight_bits", weight_bits)
    window = {"strides": strides, "padding": padding, "kernel_size": kernel_size}
    layouts = {"data_layout": data_layout, "kernel_layout": kernel_layout}
    conv, _ = _conv_parts(
        data.shape, weight, channels=channels, weight_bits=weight_bits, **window, **layouts
    )
    return TensorType(conv.out_shape, sums.result_dtype(data, out_dtype))


def bitserial_conv_compute(out: TensorType, data: Tensor, weight: Tensor, **attrs: Any) -> Tensor:
    stored = TensorType(kit.shape_of(weight), str(weight.dtype))
    conv, form = _conv_parts(kit.shape_of(data), stored, **attrs)
    read = conv.kernel_layout.reader(form.values(weight, attrs["unipolar"]))
    return convolve(conv, _low_bits(data, attrs["activation_bits"]), read, out.dtype)


def bitserial_dense_type(
    data: TensorType,
    weight: TensorType,
    *,
    units: int | None = None,
    data_bits: int = 1,
    weight_bits: int = 1,
    pack_dtype: DType = "",
    out_dtype: DType = "",
    unipolar: bool = True,
) -> TensorType:
    _require_bits(data, 0, "data_bits", data_bits)
    _require_bits(weight, 1, "weight_bits", weight_bits)
    shape = _Weight(2, 1, 1, weight_bits).shape(weight.shape, weight.dtype)
    return dense_type(data, TensorType(shape, weight.dtype), units=units, out_dtype=out_dtype)


def bitserial_dense_compute(out: TensorType, data: Tensor, weight: Tensor, **attrs: Any) -> Tensor:
    values = _Weight(2, 1, 1, attrs["weight_bits"]).values(weight, attrs["unipolar"])
    return matmul_compute(out, _low_bits(data, attrs["data_bits"]), values)


define_op("nn.bitpack", bitpack_type, bitpack_compute, fusion=Fusion.REDUCE)
define_op("nn.bitserial_conv2d", bitserial_conv_type, bitserial_conv_compute, fusion=Fusion.ANCHOR)
define_op("nn.bitserial_dense", bitserial_dense_type, bitserial_dense_compute, fusion=Fusion.ANCHOR)
