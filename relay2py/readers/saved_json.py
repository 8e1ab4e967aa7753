"""A module, a function or an expression that `tvm.ir.save_json` wrote, in TVM 0.7 to 0.19."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from relay2py import ir
from relay2py.base.depth import deep_recursion
from relay2py.base.documents import damage_reported
from relay2py.base.dtypes import numpy_dtype
from relay2py.ir import RelayError, graph, limits
from relay2py.ir.flatten import children, flatten, operands, post_order, regions
from relay2py.ir.trampoline import Task, run
from relay2py.readers.nodes import NodeGraph
from relay2py.readers.numbering import Numbering
from relay2py.readers.upgrade import is_ignored, release_of, upgrade_call

# The kinds of node that are nothing but their operands, with the fields that hold those.
_PLAIN_NODES: dict[str, tuple[type, tuple[str, ...]]] = {
    "Let": (graph.Let, ("var", "value", "body")),
    "If": (graph.If, ("cond", "true_branch", "false_branch")),
    "RefCreate": (graph.RefNew, ("value",)),
    "RefRead": (graph.RefRead, ("ref",)),
    "RefWrite": (graph.RefWrite, ("ref", "value")),
}


def read_saved_json(document: dict[str, Any], name: str) -> ir.Module:
    """The program in a decoded JSON file, unchecked. Anything but a module becomes `@main`."""
    source = ir.Source(name)
    with damage_reported("the JSON", ir.Origin(source)), deep_recursion():
        reader = _Reader(NodeGraph(document), source)
        types, graphs = reader.read_module()
        numbering = Numbering(reader.calls_as_leaves)
        for function in graphs.values():
            numbering.label(function)
        functions = {key: flatten(_completed(function)) for key, function in graphs.items()}
    return ir.Module(functions, types, source)


def _completed(function: graph.Function) -> graph.Function:
    """The function with its free variables as its first parameters."""
    order = post_order(function)
    if _nesting(order) > limits.MAX_NESTING:
        message = f"nesting is too deep: the limit is {limits.MAX_NESTING} levels"
        raise RelayError(message, code="limit")
    bound = {var for node in order for names, _ in regions(node) for var in names}
    used = [child for node in order for child in children(node) if isinstance(child, ir.Var)]
    free = dict.fromkeys([var for var in used if var not in bound])
    return replace(function, params=(*free, *function.params))


def _nesting(order: list[graph.Node]) -> int:
    """How deep blocks lie in each other. A shared node is placed no deeper than any use."""
    depths: dict[graph.Expr, int] = {order[-1]: 0}
    for node in reversed(order):
        inside = set() if isinstance(node, graph.Let) else set(children(node)) - set(operands(node))
        for child in children(node):
            depth = depths[node] + (child in inside)
            depths[child] = min(depths.get(child, depth), depth)
    return max(depths.values())


class _Reader:
    def __init__(self, nodes: NodeGraph, source: ir.Source) -> None:
        self.nodes, self.source = nodes, source
        self.release = release_of(nodes.version)
        self.expressions: dict[int, Any] = {}  # None while a node's operands are being read.
        self.calls_as_leaves: set[graph.Expr] = set()

    def read_module(self) -> tuple[dict[str, ir.TypeDef], dict[str, graph.Function]]:
        nodes, root = self.nodes, self.nodes.root
        if nodes.kind(root) not in ("IRModule", "Module"):
            body = run(self._expression(root))
            if not isinstance(body, graph.Function):
                body = graph.Function((), body, origin=self._origin(root))
            return {}, {"main": body}
        definitions = nodes.entries(nodes.child(root, "type_definitions"))
        types = [self._type_definition(definition) for _, definition in definitions]
        functions: dict[str, Any] = {}
        for key, index in nodes.entries(nodes.child(root, "functions")):
            name = nodes.name(key, "name_hint")
            if nodes.kind(index) != "Function":
                message = f"@{name} is a {nodes.kind(index)}, not a Relay function"
                hint = "save the module as it was before relay.build or any lowering"
                raise RelayError(message, code="unsupported", hint=hint)
            functions[name] = run(self._expression(index))
        return {definition.name: definition for definition in types}, functions

    def _origin(self, index: int, *, label: str = "", op: str = "") -> ir.Origin:
        nodes = self.nodes
        span = nodes.optional(index, "span")
        if nodes.kind(span) == "SequentialSpan":  # What is left of several merged layers.
            span = next(iter(nodes.children(span, "spans")), 0)
        name = nodes.optional(span, "source_name") or nodes.optional(span, "source")
        return ir.Origin(self.source, label=label, span=nodes.text(name), op=op)

    def _type_names(self, index: int, field: str) -> tuple[str, ...]:
        return tuple(
            [self.nodes.name(var, "name_hint") for var in self.nodes.children(index, field)]
        )

    def _type_definition(self, index: int) -> ir.TypeDef:
        nodes = self.nodes
        constructors = [
            ir.Constructor(nodes.name(constructor, "name_hint"), self._types(constructor, "inputs"))
            for constructor in nodes.children(index, "constructors")
        ]
        name = nodes.name(nodes.child(index, "header"), "name_hint")
        params = self._type_names(index, "type_vars")
        return ir.TypeDef(name, params, tuple(constructors), self._origin(index))

    def _type(self, index: int, field: str) -> ir.Type:
        return self.nodes.tree(self.nodes.child(index, field), self._decode_type)

    def _types(self, index: int, field: str) -> tuple[ir.Type, ...]:
        items = self.nodes.children(index, field)
        return tuple([self.nodes.tree(item, self._decode_type) for item in items])

    def _decode_type(self, index: int) -> ir.Type:
        nodes = self.nodes
        match nodes.kind(index):
            case "" | "IncompleteType":
                return ir.UNKNOWN
            case "TensorType":
                return self._tensor_type(index)
            case "TupleType":
                return ir.TupleType(self._types(index, "fields"))
            case "FuncType":
                params, result = self._types(index, "arg_types"), self._type(index, "ret_type")
                return ir.FuncType(params, result, self._type_names(index, "type_params"))
            case "RefType":
                return ir.RefType(self._type(index, "value"))
            case "TypeVar":
                return ir.TypeParam(nodes.name(index, "name_hint"))
            case "GlobalTypeVar":
                return ir.DataType(nodes.name(index, "name_hint"))
            case "TypeCall":
                name = nodes.name(nodes.child(index, "func"), "name_hint")
                return ir.DataType(name, self._types(index, "args"))
        raise self._unexpected(index, "a Relay type")

    def _tensor_type(self, index: int) -> ir.TensorType:
        dtype = self.nodes.fields(index)["dtype"]
        dtype = numpy_dtype("bool" if dtype == "uint1" else dtype).name
        shape = [self.nodes.plain(dim) for dim in self.nodes.children(index, "shape")]
        if not all(dim is ir.ANY or (type(dim) is int and dim >= 0) for dim in shape):
            raise ValueError(f"{shape} is not a shape")
        limits.check_tensor_size(shape, dtype)
        return ir.TensorType(tuple(shape), dtype)

    def _unexpected(self, index: int, expected: str) -> RelayError:
        found = self.nodes.kind(index) or "null"
        message = f"expected {expected} at node {index} of the JSON, found {found}"
        return RelayError(message, code="unsupported")

    def _var(self, index: int) -> ir.Var:
        nodes = self.nodes
        if nodes.kind(index) != "Var":
            raise self._unexpected(index, "a variable")
        if self.expressions.get(index) is None:
            name = nodes.name(nodes.child(index, "vid"), "name_hint")
            origin = self._origin(index, label=f"%{name}")
            self.expressions[index] = ir.Var(name, self._type(index, "type_annotation"), origin)
        return self.expressions[index]

    def _pattern(self, index: int) -> ir.Pattern:
        nodes, kind = self.nodes, self.nodes.kind(index)
        if kind == "PatternWildcard":
            return ir.Wildcard()
        if kind == "PatternVar":
            return self._var(nodes.child(index, "var"))
        if kind not in ("PatternTuple", "PatternConstructor"):
            raise self._unexpected(index, "a pattern")
        fields = tuple([nodes.tree(p, self._pattern) for p in nodes.children(index, "patterns")])
        if kind == "PatternTuple":
            return ir.TuplePattern(fields, self._origin(index))
        name = nodes.name(nodes.child(index, "constructor"), "name_hint")
        return ir.ConstructorPattern(name, fields, self._origin(index))

    def _expression(self, index: int) -> Task[graph.Expr]:
        if index not in self.expressions:
            self.expressions[index] = None
            self.expressions[index] = self._leaf(index) or (yield self._node(index))
        if self.expressions[index] is None:
            raise ValueError(f"node {index} is defined in terms of itself")
        return self.expressions[index]

    def _expressions(self, indices: list[int]) -> Task[tuple[graph.Expr, ...]]:
        found = []
        for index in indices:
            found.append(self.expressions.get(index) or (yield self._expression(index)))
        return tuple(found)

    def _leaf(self, index: int) -> graph.Expr | None:
        nodes = self.nodes
        match nodes.kind(index):
            case "Var":
                return self._var(index)
            case "Constant":
                return ir.Constant(nodes.tensor(index))
            case "GlobalVar":
                return ir.Global(nodes.name(index, "name_hint"), origin=self._origin(index))
            case "Constructor":
                return ir.ConstructorRef(nodes.name(index, "name_hint"), origin=self._origin(index))
            case "Op":
                return ir.OpRef(nodes.text(index), origin=self._origin(index))
        return None

    def _node(self, index: int) -> Task[graph.Expr]:
        nodes, kind, origin = self.nodes, self.nodes.kind(index), self._origin(index)
        if kind in _PLAIN_NODES:
            build, fields = _PLAIN_NODES[kind]
            if kind == "Let":
                self._var(nodes.child(index, "var"))
            parts = yield self._expressions([nodes.child(index, field) for field in fields])
            return build(*parts, origin=origin)
        match kind:
            case "Call":
                return (yield self._call(index, origin))
            case "Tuple":
                items = yield self._expressions(nodes.children(index, "fields"))
                return graph.Tuple(items, origin=origin)
            case "TupleGetItem":
                value = yield self._expression(nodes.child(index, "tuple_value"))
                if nodes.child(index, "index") < 0:
                    raise ValueError(f"node {index} takes a negative field of a tuple")
                return graph.Field(value, nodes.child(index, "index"), origin=origin)
            case "Match":
                return (yield self._match(index, origin))
            case "Function":
                return (yield self._function(index, origin))
        raise self._unexpected(index, "a Relay expression")

    def _call(self, index: int, origin: ir.Origin) -> Task[graph.Expr]:
        nodes = self.nodes
        callee_index = nodes.child(index, "op")
        callee, *args = yield self._expressions([callee_index, *nodes.children(index, "args")])
        is_constructor = isinstance(callee, ir.ConstructorRef)
        if is_constructor and not args and not nodes.children(callee_index, "inputs"):
            value = replace(callee)  # `Nil()` is the value `Nil`.
            self.calls_as_leaves.add(value)
            return value
        if not isinstance(callee, ir.OpRef):
            return graph.Call(callee, tuple(args), origin=origin)
        found = nodes.attributes(nodes.child(index, "attrs"))
        attrs = {key: value for key, value in found.items() if _is_attribute(value)}
        origin = replace(origin, op=callee.name)
        return upgrade_call(graph.Call(callee, tuple(args), attrs, origin=origin), self.release)

    def _match(self, index: int, origin: ir.Origin) -> Task[graph.Expr]:
        nodes = self.nodes
        clauses = nodes.children(index, "clauses")
        patterns = [nodes.tree(nodes.child(clause, "lhs"), self._pattern) for clause in clauses]
        indices = [nodes.child(index, "data"), *[nodes.child(c, "rhs") for c in clauses]]
        value, *bodies = yield self._expressions(indices)
        complete = bool(nodes.child(index, "complete"))
        return graph.Match(value, tuple(zip(patterns, bodies)), complete, origin=origin)

    def _function(self, index: int, origin: ir.Origin) -> Task[graph.Expr]:
        nodes = self.nodes
        params = tuple([self._var(param) for param in nodes.children(index, "params")])
        body = yield self._expression(nodes.child(index, "body"))
        # What is not plain data, such as a target, guides only TVM.
        attrs = {
            key: value
            for key, value in nodes.attributes(nodes.optional(index, "attrs")).items()
            if value is not None and _is_attribute(value) and not is_ignored("", key)
        }
        generic = self._type_names(index, "type_params")
        return graph.Function(
            params, body, self._type(index, "ret_type"), generic, attrs, origin=origin
        )


def _is_attribute(value: object) -> bool:
    if isinstance(value, tuple):
        return False not in [_is_attribute(item) for item in value]
    return not isinstance(value, dict)
