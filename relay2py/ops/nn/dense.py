"""Matrix products: nn.dense, nn.matmul, nn.batch_matmul and nn.contrib_dense_pack."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from relay2py.ir import TensorType
from relay2py.ops import kit
from relay2py.ops.attributes import DType
from relay2py.ops.kit import Expr, Extent, Tensor
from relay2py.ops.layouts import Layout, parse_layout
from relay2py.ops.nn import sums
from relay2py.ops.table import Fusion, define_op, require


@dataclass(frozen=True)
class Product:
    """`a @ b`, where `a` is (*rows, depth) and `b` is (depth, columns) once transposed."""

    rows: tuple[Extent, ...]
    depth: Extent
    columns: Extent

    @property
    def out_shape(self) -> tuple[Extent, ...]:
        return (*self.rows, self.columns)


def swapped(items: Sequence[Any], transpose: bool) -> tuple[Any, ...]:
    """A shape or an index, with its last two items exchanged if `transpose`."""
    return (*items[:-2], items[-1], items[-2]) if transpose else tuple(items)


def product_geometry(
    a: Sequence[Extent],
    b: Sequence[Extent],
    *,
    units: int | None = None,
    transpose_a: bool = False,
    transpose_b: bool = True,
) -> Product:
    """Check the shapes of a product. The defaults are nn.dense's; `b`'s batch is not looked at."""
    least = 1 + transpose_a
    require(len(a) >= least, f"input 1 must have at least {least} dimensions, not {len(a)}", arg=0)
    *rows, depth = swapped(a, transpose_a)
    b_depth, columns = swapped(b, transpose_b)[-2:]
    message = f"cannot multiply {tuple(a)} by {tuple(b)}: the summed extents are"
    require(kit.equal(depth, b_depth), f"{message} {depth} and {b_depth}", arg=1)
    if units is not None:
        require(kit.equal(columns, units), f"units={units}, but the weight has {columns}", arg=1)
    depth = depth if isinstance(depth, int) else b_depth
    return Product(tuple(rows), depth, columns if units is None else units)


def matmul_type(
    tensor_a: TensorType,
    tensor_b: TensorType,
    *,
    units: int | None = None,
    out_dtype: DType = "",
    transpose_a: bool = False,
    transpose_b: bool = False,
) -> TensorType:
    require(tensor_b.rank == 2, f"the weight must have 2 dimensions, not {tensor_b.rank}", arg=1)
    flags = {"transpose_a": transpose_a, "transpose_b": transpose_b}
    product = product_geometry(tensor_a.shape, tensor_b.shape, units=units, **flags)
    return TensorType(product.out_shape, sums.result_dtype(tensor_a, out_dtype))


def dense_type(
    data: TensorType, weight: TensorType, *, units: int | None = None, out_dtype: DType = ""
) -> TensorType:
    return matmul_type(data, weight, units=units, out_dtype=out_dtype, transpose_b=True)


def batch_matmul_type(
    tensor_a: TensorType,
    tensor_b: TensorType,
    *,
    out_dtype: DType = "",
    transpose_a: bool = False,
    transpose_b: bool = False,
) -> TensorType:
    for arg, tensor in enumerate((tensor_a, tensor_b)):
        message = f"input {arg + 1} must have 3 dimensions, not {tensor.rank}"
        require(tensor.rank == 3, message, arg=arg)
    a, b = tensor_a.shape, tensor_b.shape
    product = product_geometry(a, b, transpose_a=transpose_a, transpose_b=transpose_b)
    shape = (*kit.broadcast_shapes(a[:1], b[:1]), *product.out_shape[1:])
    return TensorType(shape, sums.result_dtype(tensor_a, out_dtype))


def matmul_compute(
    out: TensorType, a: Tensor, b: Tensor, *, transpose_a: bool = False, transpose_b: bool = True
) -> Tensor:
    flags = {"transpose_a": transpose_a, "transpose_b": transpose_b}
    depth = product_geometry(kit.shape_of(a), kit.shape_of(b), **flags).depth

    def load(tensor: Tensor, at: Sequence[Expr]) -> Expr:
        return kit.load_broadcast(tensor, at, (*out.shape[:-2], *kit.shape_of(tensor)[-2:]))

    def element(*at: Expr) -> Expr:
        def term(k: Expr) -> Expr:
            left = load(a, swapped((*at[:-1], k), transpose_a))
            right = load(b, swapped((*at[:-2], k, at[-1]), transpose_b))
            return sums.product(left, right, out.dtype)

        return sums.total([depth], term)

    return sums.narrowed(kit.compute(out.shape, element, "matmul"), out.dtype)


def matmul_args(
    a: TensorType | None,
    b: TensorType | None,
    *,
    units: int | None,
    transpose_a: bool = False,
    transpose_b: bool = True,
) -> tuple[TensorType | None, ...]:
    if b is None and a is not None and units is not None and a.rank > transpose_a:
        require(units >= 0, f"units must not be negative, not {units}")
        depth = swapped(a.shape, transpose_a)[-1]
        b = TensorType(swapped((depth, units), transpose_b), a.dtype)
    return a, b


def _packed_layout(shape: Sequence[Extent], text: str) -> Layout:
    """Relay's default, NC, leaves the block to the weight's last extent."""
    if text == "NC" and len(shape) == 3:
        text = f"NC{int(shape[2])}n"
    return parse_layout(text, "NC", "weight_layout")


def dense_pack_type(
    data: TensorType,
    weight: TensorType,
    *,
    weight_layout: str = "NC",
    units: int | None = None,
    out_dtype: DType = "",
) -> TensorType:
    logical = _packed_layout(weight.shape, weight_layout).logical_shape(weight.shape, 1)
    return dense_type(data, TensorType(logical, weight.dtype), out_dtype=out_dtype)


def dense_pack_compute(
    out: TensorType, data: Tensor, weight: Tensor, *, weight_layout: str
) -> Tensor:
    layout = _packed_layout(kit.shape_of(weight), weight_layout)
    plain = kit.compute(layout.logical_shape(kit.shape_of(weight)), layout.reader(weight), "plain")
    return matmul_compute(out, data, plain)


def matmul_cost(
    out: TensorType, a: TensorType, b: TensorType, *, transpose_a: bool = False
) -> Extent:
    return 2 * out.size * swapped(a.shape, transpose_a)[-1]


def matmul_channel_axes(weight: TensorType, *, transpose_b: bool = True) -> tuple[int, list[int]]:
    return -1, [0 if transpose_b else 1]


_define_product = partial(define_op, fusion=Fusion.ANCHOR, cost=matmul_cost)
_define_layer = partial(_define_product, infer_args=matmul_args, channel_axes=matmul_channel_axes)

_define_layer("nn.dense", dense_type, matmul_compute)
_define_layer("nn.matmul", matmul_type, matmul_compute)
_define_product("nn.batch_matmul", batch_matmul_type, matmul_compute)
_define_product("nn.contrib_dense_pack", dense_pack_type, dense_pack_compute)
