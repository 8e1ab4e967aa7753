"""An ONNX model as a Relay module: its file, its inputs and its outputs."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

from relay2py import ir
from relay2py.ir.limits import check_tensor_size
from relay2py.readers.onnx.graphs import GraphReader, Scope
from relay2py.readers.onnx.protos import Proto, array_of, dtype_of, onnx, tensors_in
from relay2py.readers.onnx.support import opsets_of, require_supported
from relay2py.readers.onnx.table import Value
from relay2py.readers.onnx.writer import Tensor, Writer, as_relay, need


def read_onnx(model: Path | bytes | Proto, name: str) -> ir.Module:
    """`model` is a path, the bytes of a file, or a `ModelProto`."""
    origin = ir.Origin(ir.Source(name))
    folder = model.parent if isinstance(model, Path) else None
    if isinstance(model, Path | bytes):
        model = _parse(model.read_bytes() if isinstance(model, Path) else model, origin)
    require_supported(model, origin)
    reader, scope = GraphReader(model, folder, origin), Scope(opsets_of(model))
    graph, w = model.graph, reader.w
    reader.initialisers(graph, scope)
    params: list[ir.Var] = []
    named: dict[str, ir.Sym] = {}
    for given in graph.input:
        if given.name not in scope.values:
            with reader.blaming(f"the input {given.name}"):
                w.origin = replace(origin, op=f"the input {given.name}", partial=True)
                param, scope.values[given.name] = _parameter(w, given, named, origin)
                params.append(param)
    results = reader.nodes(graph.node, [output.name for output in graph.output], scope)
    with reader.blaming("the graph"):
        need(results, "it has no outputs")
        atoms = tuple(map(_result, results))
    body = ir.Block(tuple(w.bindings), atoms[0] if len(atoms) == 1 else ir.Tuple(atoms))
    main = ir.Function(tuple(params), body, origin=origin)
    return ir.Module({"main": main}, source=origin.source)


def load_whole(path: Path) -> Proto:
    """The `ModelProto` of a file, with its external data read into it."""
    origin = ir.Origin(ir.Source(str(path)))
    model = _parse(path.read_bytes(), origin)
    reader = GraphReader(model, path.parent, origin)
    for tensor in tensors_in(model):
        if tensor.data_location == onnx.TensorProto.EXTERNAL:
            with reader.blaming(f"the initialiser {tensor.name}"):
                tensor.raw_data = array_of(tensor, path.parent).tobytes()
            tensor.ClearField("data_location")
            tensor.ClearField("external_data")
    return model


def _parse(data: bytes, origin: ir.Origin) -> Proto:
    try:
        return onnx.load_model_from_string(data)
    except Exception as error:  # Each of protobuf's implementations has errors of its own.
        raise ir.RelayError(f"cannot read this ONNX model: {error}", origin, code="onnx") from None


def _parameter(
    w: Writer, given: Proto, named: dict[str, ir.Sym], origin: ir.Origin
) -> tuple[ir.Var, Tensor]:
    need(given.type.HasField("tensor_type"), "it must be a tensor")
    declared = given.type.tensor_type
    need(declared.HasField("shape"), "its rank must be declared")
    dims = declared.shape.dim
    fixed = [dim.HasField("dim_value") and dim.dim_value >= 0 for dim in dims]
    shape = [dim.dim_value if is_fixed else w.symbol() for dim, is_fixed in zip(dims, fixed)]
    type_ = ir.TensorType(tuple(shape), dtype_of(declared.elem_type))
    check_tensor_size(shape, type_.dtype)
    param = ir.Var(given.name, as_relay(type_), origin)
    tensor = w.tensor(param, type_)
    for axis, dim in enumerate(dims):
        if dim.dim_param not in ("", "?"):
            # In Relay every `?` is its own. A reshape checks that two are equal and makes them
            # one. It goes an axis at a time, as it checks only the product of the extents.
            shape[axis] = named.setdefault(dim.dim_param, shape[axis])
            tensor = tensor.reshape(*shape)
    return param, tensor


def _result(value: Value) -> ir.Atom:
    need(value is not None, "one of its outputs is an empty optional")
    if isinstance(value, Tensor):
        return value.atom
    return ir.Tuple(tuple(part.atom for part in value or ()))
