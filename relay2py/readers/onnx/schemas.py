"""What the `onnx` package knows of an operator: its signature, defaults and function body."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from relay2py.readers.onnx.protos import Proto, onnx, type_proto
from relay2py.readers.onnx.support import has_body
from relay2py.readers.onnx.table import Value
from relay2py.readers.onnx.writer import Refusal, Tensor, need

_OPTIONAL = onnx.defs.OpSchema.FormalParameterOption.Optional


def defaults(schema: Proto) -> dict[str, Proto]:
    return {name: a.default_value for name, a in schema.attributes.items() if a.default_value.type}


def require_fit(schema: Proto, inputs: Sequence[Value], given: Mapping[str, Proto]) -> None:
    declared, formals = schema.attributes, schema.inputs
    for name, attribute in given.items():
        need(name in declared, f"the operator has no attribute {name}")
        kind = declared[name].type
        need(attribute.type == kind.value, f"the attribute {name} must be {kind.name.lower()}")
    for name, attribute in declared.items():
        need(name in given or not attribute.required, f"the attribute {name} is missing")
    need(len(inputs) <= schema.max_input, f"it takes {schema.max_input} inputs at most")
    for position in range(max(len(inputs), schema.min_input)):
        formal = formals[min(position, len(formals) - 1)]
        value = inputs[position] if position < len(inputs) else None
        kinds = {text.partition("(")[0] for text in formal.types}
        if value is None:
            optional = formal.option == _OPTIONAL or "optional" in kinds
            need(optional, f"its input {formal.name} is missing")
        else:
            kind, word = ("tensor",) * 2 if isinstance(value, Tensor) else ("seq", "sequence")
            need(kinds & {kind, "optional"}, f"its input {formal.name} cannot be a {word}")


def _resolved(node: Proto, inputs: Sequence[Value], given: Mapping[str, Proto]) -> Proto:
    """The node as it is once its function's attributes and missing inputs are filled in."""
    names = [name if value is not None else "" for name, value in zip(node.input, inputs)]
    resolved = onnx.helper.make_node(node.op_type, names, node.output, domain=node.domain)
    for name, attribute in given.items():
        resolved.attribute.append(attribute)
        resolved.attribute[-1].name = name
    return resolved


def _type(value: Value) -> Proto:
    if isinstance(value, Tensor):
        return type_proto(value.type)
    return onnx.helper.make_sequence_type_proto(_type(value[0])) if value else onnx.TypeProto()


def require_valid(
    schema: Proto | None, node: Proto, inputs: Sequence[Value], given: Mapping[str, Proto]
) -> None:
    """Refuse a node in which ONNX's own shape inference finds a fault."""
    if schema is None:
        return
    types = {name: _type(value) for name, value in zip(node.input, inputs)}
    try:
        onnx.shape_inference.infer_node_outputs(schema, _resolved(node, inputs, given), types)
    except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError) as error:
        raise Refusal(f"it is not valid: {error}") from None


def function_body(
    schema: Proto | None,
    opset: int,
    node: Proto,
    inputs: Sequence[Value],
    given: Mapping[str, Proto],
) -> Proto:
    if schema is None or not has_body(schema):
        raise Refusal("the operator is not supported")
    plain, dependent = (
        schema.function_opset_versions,
        schema.context_dependent_function_opset_versions,
    )
    versions = [*plain, *dependent]
    version = max((v for v in versions if v <= opset), default=min(versions))
    if version in dependent:
        resolved = _resolved(node, inputs, given).SerializeToString()
        types = [_type(value).SerializeToString() for value in inputs]
        data = schema.get_context_dependent_function_with_opset_version(version, resolved, types)
    else:
        data = schema.get_function_with_opset_version(version)
    body = onnx.FunctionProto.FromString(data)
    need(body.node, "ONNX gives no definition of it for these inputs and attributes")
    return body
