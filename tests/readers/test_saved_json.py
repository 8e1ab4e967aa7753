import json

import pytest
from saved_models import BIAS, TEXT, Nodes, list_json, model_json

from relay2py import RelayError, ir, parse
from relay2py.ir.structure import structurally_equal
from relay2py.readers.nodes import Metadata


def test_a_module_is_the_program_that_its_text_is():
    module = parse(model_json())
    assert structurally_equal(module, parse(TEXT))
    origins = [binding.origin for binding in module.functions["main"].body.bindings]
    assert [origin.label for origin in origins] == ["%0", "%1", "%2", ""]
    assert (origins[0].span, origins[0].op) == ("head/softmax", "nn.softmax")


def test_the_whole_language():
    text = """type List[A] { Cons(A, List[A]), Nil }
    def @main(%c) {
      let %cell = ref(match? (Cons(1.5f, Nil)) { Cons(%head, _) => %head });
      if (%c) { ref_read(%cell) } else { (ref_write(%cell, %c), %c).1 }
    }"""
    assert structurally_equal(parse(list_json()), parse(text))


def test_an_expression_takes_its_free_variables_as_parameters():
    n = Nodes()
    main = parse(n.dumps(n.call("add", n.var("b"), n.constant(BIAS), n.var("a")))).functions["main"]
    assert [param.name for param in main.params] == ["b", "a"]
    assert main.body.bindings[0].value.args[1].data.tolist() == [1.5, 2.5]


def test_a_function_keeps_the_attributes_that_are_plain_data():
    n = Nodes()
    values = [n.integer(1), n.string("dnnl"), n.node("Target", tag=0)]
    table = n.add("Map", keys=["Primitive", "Compiler", "target"], data=values)
    x = n.var("x")
    module = parse(n.dumps(n.function([x], x, n.node("DictAttrs", __dict__=table))))
    assert module.functions["main"].attrs == {"Primitive": 1, "Compiler": "dnnl"}


@pytest.mark.parametrize(("version", "attrs"), [("0.7.0", {"transpose_b": True}), ("0.19.0", {})])
def test_a_call_means_what_it_meant_in_the_version_that_saved_it(version, attrs):
    n = Nodes(version)
    module = parse(n.dumps(n.call("nn.batch_matmul", n.var("a"), n.var("b"))))
    assert module.functions["main"].body.bindings[0].value.attrs == attrs


def test_json_that_was_encoded_twice_or_lies_in_a_log():
    for text in (json.dumps(model_json()), f"saving...\n{model_json()}\ndone\n"):
        assert structurally_equal(parse(text), parse(TEXT))
    both = f"{list_json()}\n{model_json()}"
    with pytest.raises(RelayError, match="2 modules"):
        parse(both)
    assert structurally_equal(parse(both, module=2), parse(TEXT))


def test_a_long_chain_needs_no_stack():
    n = Nodes()
    value = n.var("x")
    for _ in range(5000):
        value = n.call("exp", value)
    assert len(parse(n.dumps(value)).functions["main"].body.bindings) == 5000


def cycle(n):
    return n.node("relay.RefRead", ref=len(n.nodes))


def doubling_type(n):
    type_ = n.tensor_type(1)
    for _ in range(60):
        type_ = n.node("TupleType", fields=n.array(type_, type_))
    return n.var("x", type_)


def nested_branches(n):
    value = c = n.var("c")
    for _ in range(10_001):
        value = n.node("relay.If", cond=c, true_branch=c, false_branch=value)
    return value


@pytest.mark.parametrize(
    ("build", "cause"),
    [
        (cycle, "in terms of itself"),
        (doubling_type, "too large"),
        (nested_branches, "too deep"),
        (lambda n: n.var("x", n.tensor_type(2**30, 2**30)), "too large"),
        (lambda n: n.module(n.node("tir.PrimFunc")), "not a Relay function"),
        (lambda n: n.call("exp", attrs=n.node("tir.Any", dtype="int32")), "hold attributes"),
        (lambda n: n.node("relay.RefRead", ref=99), "no node 99"),
    ],
)
def test_faults_are_named(build, cause):
    n = Nodes()
    with pytest.raises(RelayError, match=cause):
        parse(n.dumps(build(n)))


@pytest.mark.parametrize(("version", "threshold"), [("0.7.0", 2.0), ("0.19.0", 5)])
def test_metadata_tells_numbers_from_references(version, threshold):
    n = Nodes(version)
    n.integer(4)
    five = n.integer(5)
    tables = {
        "relay.Constant": n.constant(BIAS),
        "counts": n.node("relay.attrs.GetValidCountsAttrs", score_threshold=five, id_index=five),
        "scan": n.node("relay.attrs.ScanopAttrs", axis=five, dtype="", exclusive=0),
        "box": n.add("runtime.BoxInt", repr_str="3"),
        "size": n.node("tir.SizeVar", dtype="int32"),
    }
    root = n.add("Map", keys=list(tables), data=[n.array(node) for node in tables.values()])
    metadata = Metadata(n.dumps(root))
    assert metadata.constant(0).tolist() == [1.5, 2.5]
    assert metadata.plain("counts", 0) == {"score_threshold": threshold, "id_index": 2}
    assert metadata.plain("scan", 0) == {"axis": 5, "dtype": "", "exclusive": None}
    assert (metadata.plain("box", 0), metadata.plain("size", 0)) == (3, ir.ANY)
    with pytest.raises(RelayError, match=r"no meta\[relay.Constant\]\[1\]"):
        metadata.constant(1)
