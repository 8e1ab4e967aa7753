"""`meta[...]` references, with the metadata section and without it."""

import json

import numpy as np
import pytest

from relay2py import ir
from relay2py.ir.literals import metadata_section
from relay2py.readers.text import parse_text

PART = "Tensor[(4, {}), float32]"


def calls(text):
    return [binding.value for binding in parse_text(text).functions["main"].body.bindings]


def section(type_key, node, *more, heading="#[metadata]"):
    """A section whose `meta[type_key][0]` is `node`, which is number 3."""
    nodes = [
        {"type_key": ""},
        {"type_key": "Map", "keys": [type_key], "data": [2]},
        {"type_key": "Array", "data": [3]},
        {"type_key": type_key, **node},
        *more,
    ]
    return f"\n{heading}\n" + json.dumps({"root": 1, "nodes": nodes, "b64ndarrays": []}, indent=2)


def integer(value):
    return {"type_key": "IntImm", "attrs": {"dtype": "int32", "value": str(value)}}


@pytest.mark.parametrize("heading", ["#[metadata]", "METADATA:"])
def test_a_constant_is_shared(heading):
    data = np.arange(6, dtype="int16").reshape(2, 3)
    text = "fn () { add(meta[relay.Constant][0], meta[relay.Constant][0]) }\n"
    (call,) = calls(text + metadata_section({0: data}).replace("#[metadata]", heading))
    assert call.args[0] is call.args[1]
    assert call.args[0].name == "meta[relay.Constant][0]"
    np.testing.assert_array_equal(call.args[0].data, data, strict=True)


def test_an_absent_constant_takes_its_type_from_any_use():
    (call,) = calls(
        "where(meta[relay.Constant][0], meta[relay.Constant][1],"
        " meta[relay.Constant][0] /* ty=Tensor[(2), int8] span=a:0:0 */)"
    )
    first, second, again = call.args
    assert first is again
    assert (type(first), first.name) == (ir.Absent, "meta[relay.Constant][0]")
    assert (first.type, second.type) == (ir.TensorType((2,), "int8"), ir.UNKNOWN)


def test_a_constant_that_the_section_lacks_is_absent():
    (call,) = calls("abs(meta[relay.Constant][1])\n" + metadata_section({0: np.zeros(2)}))
    assert isinstance(call.args[0], ir.Absent)


def test_a_node_of_attributes():
    text = "fn (%x) { trilu(%x, 0, meta[relay.attrs.TriluAttrs][0]) }"
    (call,) = calls(text + section("relay.attrs.TriluAttrs", {"attrs": {"upper": "0"}}))
    assert (len(call.args), call.attrs) == (2, {"upper": False})


def test_a_boxed_attribute():
    text = "fn (%x) { split(%x, indices_or_sections=[meta[runtime.BoxInt][0]]) }"
    (call,) = calls(text + section("runtime.BoxInt", {"repr_str": "3"}))
    assert call.attrs == {"indices_or_sections": (3,)}


def test_a_dimension():
    text = "fn (%x: Tensor[(meta[IntImm][0], meta[tir.Var][0]), int8]) { %x }"
    (param,) = parse_text(text + section("IntImm", integer(5))).functions["main"].params
    assert param.type.shape == (5, ir.ANY)


def test_function_attributes_in_one_map():
    text = "v0.0.4\nfn (%x, __dict__=meta[StrMap][0]) { %x }"
    table = section("StrMap", {"keys": ["Primitive"], "data": [4]}, integer(1), heading="METADATA:")
    assert parse_text(text + table).functions["main"].attrs == {"Primitive": 1}


@pytest.mark.parametrize(
    ("call", "attrs"),
    [
        (
            "split(%x, indices_or_sections=meta[runtime.BoxInt][0])"
            f" /* ty=({PART.format(2)}, {PART.format(2)}) */",
            {"indices_or_sections": 2},
        ),
        (
            "split(%x, indices_or_sections=[meta[runtime.BoxInt][0], meta[runtime.BoxInt][1]],"
            f" axis=-1) /* ty=({PART.format(2)}, {PART.format(5)}, {PART.format(1)}) */",
            {"indices_or_sections": (2, 7), "axis": -1},
        ),
        (
            f"broadcast_to(%x, meta[relay.attrs.InitOpAttrs][0]) /* ty={PART.format(3)} */",
            {"shape": (4, 3)},
        ),
        ("annotation.compiler_end(%x, meta[relay.attrs.CompilerAttrs][0])", {}),
    ],
)
def test_lost_attributes_that_are_certain(call, attrs):
    assert calls(f"fn (%x) {{ {call} }}")[0].attrs == attrs


@pytest.mark.parametrize(
    ("call", "spelling"),
    [
        ("split(%x, indices_or_sections=meta[runtime.BoxInt][4])", "meta[runtime.BoxInt][4]"),
        (
            "split(%x, indices_or_sections=[meta[runtime.BoxInt][0]], axis=1)"
            f" /* ty=({PART.format('?')}, {PART.format('?')}) */",
            "meta[runtime.BoxInt][0]",
        ),
        (
            f"cumsum(%x, meta[relay.attrs.ScanopAttrs][0]) /* ty={PART.format(3)} */",
            "meta[relay.attrs.ScanopAttrs][0]",
        ),
    ],
)
def test_lost_attributes_are_not_guessed(call, spelling):
    with pytest.raises(ir.RelayError) as caught:
        parse_text(f"fn (%x) {{\n  {call}\n}}")
    assert spelling in caught.value.message
    assert caught.value.line == 2
    assert "save_json" in str(caught.value) and "save_param_dict" in str(caught.value)


def test_a_section_that_is_cut_short():
    text = "fn () { meta[relay.Constant][0] }\n" + metadata_section({0: np.zeros(2)})
    with pytest.raises(ir.RelayError, match="not valid JSON") as caught:
        parse_text(text[:-30])
    assert caught.value.line == 2
