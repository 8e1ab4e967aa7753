"""ONNX models, which TVM's own importer turns into Relax."""

from __future__ import annotations

import contextlib
import io
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import tvm
from tvm import relax, topi

from relay2py import ir
from relay2py.base.extras import import_extra
from relay2py.readers.relax.functions import Script, read_script

onnx = import_extra("onnx", "reading an ONNX model")

from tvm.relax.frontend.onnx.onnx_frontend import ONNXGraphImporter  # noqa: E402 (it needs onnx)


def read_onnx(model: Any, name: str) -> ir.Module:
    """`model` is a path, the bytes of a file, or a `ModelProto`."""
    origin = ir.Origin(source := ir.Source(name))
    try:
        if isinstance(model, Path | bytes):
            model = onnx.load_model(
                io.BytesIO(model) if isinstance(model, bytes) else model, "protobuf"
            )
    except Exception as error:
        raise ir.RelayError(f"cannot read this ONNX model: {error}", origin, code="onnx") from error
    importer = _Importer()
    opsets = [entry.version for entry in model.opset_import if entry.domain in ("", "ai.onnx")]
    try:
        # It prints the inputs of a node that it cannot convert, and warns of every open dimension.
        with contextlib.redirect_stdout(io.StringIO()), warnings.catch_warnings(action="ignore"):
            module = importer.from_onnx(model.graph, opsets[0] if opsets else 1)
    except Exception as error:
        message = f"TVM's ONNX importer failed{importer.place}: {type(error).__name__}: {error}"
        raise ir.RelayError(message, origin, code="onnx") from error
    return read_script(Script(module, source, names=importer.names, imported=True))


def _pad(mode: str) -> Callable[..., relax.Expr | None]:
    def pad(
        data: relax.Expr, before: Sequence[int], after: Sequence[int], value: float = 0.0
    ) -> relax.Expr | None:
        widths = [int(width) for pair in zip(before, after) for width in pair]
        if min(widths, default=0) < 0:
            return None
        return relax.op.nn.pad(data, widths, mode, float(value) if mode == "constant" else 0.0)

    return pad


def _resize1d(
    data: relax.Expr, roi: Sequence[float], size: Sequence[int], layout: str, *options: object
) -> relax.Expr:
    image, region = relax.op.expand_dims(data, 2), [0.0, roi[0], 1.0, roi[1]]
    resized = relax.op.image.resize2d(image, relax.ShapeExpr([1, *size]), region, "NCHW", *options)
    return relax.op.squeeze(resized, 2)


# For some nodes the importer asks for a TOPI kernel, though Relax has an operator that does the
# same. As a kernel it would be opaque: not fused, and not storable.
_OPERATORS: dict[Callable[..., object], Callable[..., relax.Expr | None]] = {
    topi.maximum: relax.op.maximum,
    topi.minimum: relax.op.minimum,
    topi.flip: relax.op.flip,
    topi.tile: relax.op.tile,
    topi.einsum: lambda equation, *operands: relax.op.einsum(operands, equation),
    topi.image.resize1d: _resize1d,
    topi.nn.pad: _pad("constant"),
    topi.nn.mirror_pad: _pad("reflect"),
    topi.nn.replicate_pad: _pad("replicate"),
    topi.nn.circular_pad: _pad("circular"),
}


def _refuse_known_faults(op_name: str, attrs: dict[str, Any]) -> None:
    """Where the importer would give a wrong value, and say nothing."""
    if op_name == "LayerNormalization" and attrs["tvm_custom"]["num_outputs"] > 1:
        raise NotImplementedError("it computes only the first output")
    if op_name == "IsInf" and 0 in (attrs.get("detect_negative"), attrs.get("detect_positive")):
        raise NotImplementedError("it ignores detect_negative and detect_positive")


class _Importer(ONNXGraphImporter):
    """TVM's importer, noting the names of nodes and weights, which it otherwise drops."""

    def __init__(self) -> None:
        super().__init__({}, "float32", keep_params_in_input=False, sanitize=False)
        self.names: dict[int, str] = {}
        self.place = ""
        self._named: list[relax.Expr] = []  # Held, so that TVM cannot reuse their addresses.
        self._emit_kernel, self.bb.emit_te = self.bb.emit_te, self._emit_te

    def _emit_te(self, compute: Callable[..., object], *args: Any, **named: Any) -> relax.Expr:
        call = _OPERATORS[compute](*args, **named) if compute in _OPERATORS else None
        return self._emit_kernel(compute, *args, **named) if call is None else self.bb.emit(call)

    def _name(self, expr: object, name: str) -> None:
        if isinstance(expr, relax.Var):
            expr = self.bb.lookup_binding(expr)
        if isinstance(expr, relax.Expr):
            self.names.setdefault(expr.__chandle__(), name)
            self._named.append(expr)

    def _parse_graph_initializers(self, graph: Any) -> None:
        super()._parse_graph_initializers(graph)
        for tensor in graph.initializer:
            if tensor.dims:  # A scalar reads better as the number that it is.
                self._name(self._nodes[tensor.name], tensor.name)

    def _convert_operator(
        self, op_name: str, inputs: Sequence[relax.Expr | None], attrs: dict[str, Any], opset: int
    ) -> relax.Expr:
        name = attrs["tvm_custom"]["name"]
        self.place = f" at the {op_name} node {name}".rstrip()
        _refuse_known_faults(op_name, attrs)
        result = super()._convert_operator(op_name, inputs, attrs, opset)
        self.place = ""
        if not isinstance(result, tvm.ir.GenericConst):
            self._name(result, name or op_name)
        elif inputs and inputs[0] is not None and inputs[0].__chandle__() in self.names:
            self._name(result, self.names[inputs[0].__chandle__()])  # A weight, folded already.
        return result
