"""Small models in the forms that TVM saved them in."""

import base64
import io
import json
import tarfile

import numpy as np

from relay2py.weights.tensor_bytes import encode_tensor

BIAS = np.array([1.5, 2.5], "float32")
TEXT = """def @main(%x: Tensor[(?, 2), float32]) {
  %0 = nn.softmax(%x, axis=1);
  %1 = sum(%0, axis=[0], keepdims=True, exclude=False);
  %2 = clip(%0, a_min=0f, a_max=3f);
  add(%1, %2)
}
"""


class Nodes:
    """Writes the node graph of `save_json`. Each method returns the index of a new node."""

    def __init__(self, version="0.19.0"):
        self.version, self.nodes, self.tensors = version, [{"type_key": ""}], []

    def add(self, type_key, **fields):
        self.nodes.append({"type_key": type_key, **fields})
        return len(self.nodes) - 1

    def node(self, type_key, **attrs):
        return self.add(type_key, attrs={name: str(value) for name, value in attrs.items()})

    def array(self, *items):
        return self.add("Array", data=list(items))

    def string(self, text):
        return self.add("runtime.String", repr_str=text)

    def named(self, type_key, name, **attrs):
        return self.node(type_key, name_hint=self.string(name), **attrs)

    def integer(self, value):
        return self.node("IntImm", dtype="int32", value=value)

    def tensor_type(self, *shape):
        dims = [self.integer(d) if d else self.node("tir.Any", dtype="int32") for d in shape]
        return self.node("relay.TensorType", shape=self.array(*dims), dtype="float32")

    def var(self, name, type_=0):
        return self.node("relay.Var", vid=self.named("relay.Id", name), type_annotation=type_)

    def constant(self, array):
        self.tensors.append(base64.b64encode(encode_tensor(array)).decode())
        return self.node("relay.Constant", data=len(self.tensors) - 1)

    def call(self, op, *args, attrs=0, span=0):
        op = self.add("Op", repr_str=op) if isinstance(op, str) else op
        return self.node("relay.Call", op=op, args=self.array(*args), attrs=attrs, span=span)

    def function(self, params, body, attrs=0):
        fields = {"ret_type": 0, "type_params": 0, "attrs": attrs}
        return self.node("relay.Function", params=self.array(*params), body=body, **fields)

    def module(self, main, types=()):
        functions = self.add("Map", data=[self.named("GlobalVar", "main"), main])
        definitions = self.add("Map", data=list(types))
        return self.node("IRModule", functions=functions, type_definitions=definitions)

    def dumps(self, root):
        document = {"root": root, "nodes": self.nodes, "b64ndarrays": self.tensors}
        return json.dumps({**document, "attrs": {"tvm_version": self.version}}, indent=2)


def model_json():
    """The program of `TEXT`."""
    n = Nodes()
    x = n.var("x", n.tensor_type(None, 2))
    span = n.node("Span", source_name=n.add("SourceName", repr_str="head/softmax"))
    soft = n.call("nn.softmax", x, attrs=n.node("relay.attrs.SoftmaxAttrs", axis=1), span=span)
    reduce = n.node("relay.attrs.ReduceAttrs", axis=n.array(n.integer(0)), keepdims=1, exclude=0)
    clipped = n.call("clip", soft, attrs=n.node("relay.attrs.ClipAttrs", a_min=0, a_max=3))
    return n.dumps(
        n.module(n.function([x], n.call("add", n.call("sum", soft, attrs=reduce), clipped)))
    )


def list_json():
    """A data type, a match, a let, a branch, references and a constant."""
    n = Nodes()
    header, a = n.named("GlobalTypeVar", "List"), n.named("TypeVar", "A")
    rest = n.node("TypeCall", func=header, args=n.array(a))
    cons = n.named("relay.Constructor", "Cons", inputs=n.array(a, rest))
    nil = n.named("relay.Constructor", "Nil", inputs=n.array())
    data = n.node(
        "relay.TypeData", header=header, type_vars=n.array(a), constructors=n.array(cons, nil)
    )
    head, cell, c = n.var("head"), n.var("cell"), n.var("c")
    fields = n.array(n.node("relay.PatternVar", var=head), n.node("relay.PatternWildcard"))
    pattern = n.node("relay.PatternConstructor", constructor=cons, patterns=fields)
    items = n.call(cons, n.constant(np.array(1.5, "float32")), n.call(nil))
    clauses = n.array(n.node("relay.Clause", lhs=pattern, rhs=head))
    match = n.node("relay.Match", data=items, clauses=clauses, complete=0)
    pair = n.node("relay.Tuple", fields=n.array(n.node("relay.RefWrite", ref=cell, value=c), c))
    second = n.node("relay.TupleGetItem", tuple_value=pair, index=1)
    branch = n.node(
        "relay.If", cond=c, true_branch=n.node("relay.RefRead", ref=cell), false_branch=second
    )
    body = n.node("relay.Let", var=cell, value=n.node("relay.RefCreate", value=match), body=branch)
    return n.dumps(n.module(n.function([c], body), types=[header, data]))


def tar_of(files):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for name, data in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
    return buffer.getvalue()
