"""What Relay text means: each odd spelling is compared with a plain one, or with known values."""

import math
import subprocess
import sys
import warnings

import numpy as np
import pytest

from relay2py import ir
from relay2py.ir import dims
from relay2py.ir.structure import structurally_equal
from relay2py.readers.text import parse_text, parse_type

F32 = ir.TensorType((), "float32")
I32 = ir.TensorType((), "int32")


def main(text):
    return parse_text(text).functions["main"]


def steps(text):
    return [binding.value for binding in main(text).body.bindings]


SAME = {
    "header": ('#[version="0.0.5"]\ndef @main() { 1 }', "def @main() { 1 }"),
    "old header": ("v0.0.4\nfn (%x: int32) {\n  %x\n}", "def @main(%x: int32) { %x }"),
    "bare expression": ("add(1, 2)", "def @main() { add(1, 2) }"),
    "bare literal": ('#[version = "0.0.5"]\n1f', "def @main() { 1f }"),
    "bare bindings": (
        "%0 = fn (%a) {\n  %a\n};\nlet %b = 2;\n%0(%b)\n",
        "def @main() { %0 = fn (%a) { %a }; let %b = 2; %0(%b) }",
    ),
    "bare call of a function": (
        "fn (%a) {\n  %a\n} /* ty=fn (int32) -> int32 */(1)",
        "def @main() { %0 = fn (%a) { %a }; %0(1) }",
    ),
    "unset data type": ('argsort(1, dtype="void")', 'argsort(1, dtype="")'),
    "bare branch": (
        "if (True) {\n  let %a = 1;\n  %a\n}\nelse {\n  2\n}",
        "def @main() { if (True) { let %a = 1; %a } else { 2 } }",
    ),
    "free variables": (
        "free_var %x: int32;\n%0 = abs(%x);\nfree_var %y: int8;\n(%0, %y)",
        "def @main(%x: int32, %y: int8) { (abs(%x), %y) }",
    ),
    "free variables without semicolons": (
        "v0.0.4\nfree_var %x: int32\nfree_var %y: int8\n(%x, %y)",
        "def @main(%x: int32, %y: int8) { (%x, %y) }",
    ),
    "free variable in a function": (
        "fn (%x: int32) {\n  free_var %w: int8;\n  (%x, %w)\n}",
        "def @main(%w: int8, %x: int32) { (%x, %w) }",
    ),
    "precedence": (
        "fn (%a, %b) { %a - %b - 1 * -%a / 2 <= %b == True }",
        "fn (%a, %b) { equal(less_equal(subtract(subtract(%a, %b),"
        " divide(multiply(1, negative(%a)), 2)), %b), True) }",
    ),
    "minus between names": ("fn (%a, %b) { %a-%b }", "fn (%a, %b) { subtract(%a, %b) }"),
    "comments": ("fn (%a) { // }\n /* a /* b */ ) */ %a }", "fn (%a) { %a }"),
    "commented definition": ("// def @main() { 2 }\ndef @main() { 1 }", "def @main() { 1 }"),
    "let without brackets": (
        "fn () { let %a = let %b = 1; %0 = abs(%b); exp(%0); log(%a) }",
        "fn () { let %a = (let %b = 1; exp(abs(%b))); log(%a) }",
    ),
    "else if": (
        "fn (%c) { if (%c) { 1 } else if (%c) { 2 } else { 3 } }",
        "fn (%c) { if (%c) { 1 } else { if (%c) { 2 } else { 3 } } }",
    ),
    "old references": (
        "fn (%r) { (%r := 1);; %r^ }",
        "fn (%r) { let %u = ref_write(%r, 1); ref_read(%r) }",
    ),
    "clauses without braces": (
        "fn (%l) { match? (%l) { Cons(%h, _) => %0 = abs(%h); exp(%0), Nil => 0 } }",
        "fn (%l) { match? (%l) { Cons(%h, _) => { exp(abs(%h)) }, Nil => { 0 }, } }",
    ),
    "use above its definition": (
        "fn (%x) { %1 = exp(%0); %0 = abs(%x); add(%0, %1) }",
        "fn (%x) { %0 = abs(%x); add(%0, exp(%0)) }",
    ),
    "use in the other branch": (
        "fn (%c, %x) { if (%c) { %0 = abs(%x); exp(%0) } else { log(%0) } }",
        "fn (%c, %x) { %0 = abs(%x); if (%c) { exp(%0) } else { log(%0) } }",
    ),
    "use in another function": (
        "def @f() { %0 = abs(1); %0 } def @main() { exp(%0) }",
        "def @f() { abs(1) } def @main() { exp(abs(1)) }",
    ),
    "numbers used again": (
        "def @f() { %0 = abs(1); %0 } def @main() { %1 = exp(%0); %0 = log(2); %1 }",
        "def @f() { abs(1) } def @main() { exp(log(2)) }",
    ),
    "shared recursive function": (
        "fn () { %0 = fn (%n) { %f(%n) }; let %f = %0; %f(1) }",
        "fn () { let %f = fn (%n) { %f(%n) }; %f(1) }",
    ),
    "shadowing": (
        "fn (%x) { let %x = abs(%x); let %y = (let %x = 1; %x); (%x, %y) }",
        "fn (%a) { let %b = abs(%a); let %y = (let %c = 1; %c); (%b, %y) }",
    ),
    "variable bound twice": (
        "fn () { (fn (%p: int8) { %p }, fn (%p-malformed-ir) { %p }) }",
        "fn () { (fn (%p: int8) { %p }, fn (%q: int8) { %q }) }",
    ),
    "devices": (
        "def @main(%x {virtual_device=VirtualDevice(device_type=1, target=Target(id=a, keys="
        "{'cpu', 'a)'}))}: int32, virtual_device=meta[VirtualDevice][0]) {"
        " on_device(%x, virtual_device=VirtualDevice(device_type=1, virtual_device_id=0)) }",
        "def @main(%x: int32) { on_device(%x) }",
    ),
    "arange": (
        "fn (%n) { arange(0, %n, 1, start=meta[relay.Constant][0], stop=meta[relay.Var][0],"
        ' step=meta[relay.Constant][1], dtype="int32") }',
        'fn (%n) { arange(0, %n, 1, dtype="int32") }',
    ),
    "notes on a call of a function": (
        'def @main(%x) { @main(%x, metadata={"a"=[1]}, attrs_type_key="relay.attrs.X") }',
        "def @main(%x) { @main(%x) }",
    ),
}


@pytest.mark.parametrize("name", SAME)
def test_spellings(name):
    odd, plain = SAME[name]
    assert structurally_equal(parse_text(odd), parse_text(plain))


@pytest.mark.parametrize(
    "name",
    [
        "input.1",
        "a.0.b",
        "serving_default:0",
        "onnx::Conv_12",
        "model/dense/MatMul;model/BiasAdd",
        "v/conv-1/w",
        "my input",
        "x[0]",
        "größe",
    ],
)
def test_names_from_frameworks(name):
    function = main(f"def @main(%{name}: (int8, int8) /* span=s:0:0 */) {{ abs(%{name}.1) }}")
    field, _ = [binding.value for binding in function.body.bindings]
    assert function.params[0].name == name
    assert (field.value, field.index) == (function.params[0], 1)


def test_the_longest_name_wins():
    function = main("fn (%x: int8, %x.1: int8, %x.10, %x:0) { (%x.10, %x.1, %x:0, %x) }")
    result = function.body.bindings[-1].value if function.body.bindings else function.body.result
    assert [var.name for var in result.fields] == ["x.10", "x.1", "x:0", "x"]


def test_a_quoted_name_is_never_a_projection():
    function = main('fn (%x: (int8,), %"x.0": int8, %"a\\"b") { add(%x.0, %"x.0") }')
    field, call = [binding.value for binding in function.body.bindings]
    assert [var.name for var in function.params] == ["x", "x.0", 'a"b']
    assert (field.value, call.args[1]) == function.params[:2]


def test_a_type_may_touch_its_colon():
    params = main("fn [A](%a:int32, %b:Tensor[(2),int8], %c:(), %d:A, %e:0:int32) { 1 }").params
    assert [(var.name, str(var.type)) for var in params] == [
        ("a", "int32"),
        ("b", "Tensor[(2), int8]"),
        ("c", "()"),
        ("d", "A"),
        ("e:0", "int32"),
    ]


@pytest.mark.parametrize(
    ("text", "dtype", "value"),
    [
        ("1", "int32", 1),
        ("-2147483648", "int32", -(2**31)),
        ("2147483648", "int64", 2**31),
        ("-9223372036854775808i64", "int64", -(2**63)),
        ("255u8", "uint8", 255),
        ("1f", "float32", 1),
        ("1.5", "float32", 1.5),
        ("-0f", "float32", -0.0),
        ("8f16", "float16", 8),
        ("1bf16", "bfloat16", 1),
        ("1e-12f64", "float64", 1e-12),
        ("-inff", "float32", -math.inf),
        ("inff16", "float16", math.inf),
        ("nan", "float32", math.nan),
        ("nanf64", "float64", math.nan),
        ("False", "bool", False),
        ("3 /* ty=int64 */", "int64", 3),
        ("0.1 /* ty=float64 */", "float64", 0.1),
        ("2 /* ty=float64 */", "float64", 2),
    ],
)
def test_literals(text, dtype, value):
    data = steps(f"fn () {{ abs({text}) }}")[0].args[0].data
    assert (data.shape, data.dtype.name) == ((), dtype)
    assert data.tobytes() == np.array(value, dtype).tobytes()


def test_attributes_are_plain_values():
    (call,) = steps(
        'op(a=[1i64, -2, None], b=[[0, 1], []], c=1e-05f, d=-inff, e="x\\ny", f=True,'
        " g=(nullptr), h=0f, type=?)"
    )
    assert call.attrs == {
        "a": (1, -2, None),
        "b": ((0, 1), ()),
        "c": 1e-5,
        "d": -math.inf,
        "e": "x\ny",
        "f": True,
        "g": None,
        "h": 0.0,
        "type": ir.ANY,
    }
    assert isinstance(call.attrs["h"], float)


def test_functions_keep_their_plain_attributes():
    function = main(
        'def @main(Primitive=1, Compiler="c", names=["a"], executor=meta[Executor][0], ok=True ,'
        " map={'a'=1}, var='main', target=Target(kind='llvm'), pools=[meta[ir.PoolInfo][0]]) { 1 }"
    )
    assert function.attrs == {"Primitive": 1, "Compiler": "c", "names": ("a",), "ok": True}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Tensor[(2, ?), float32]", ir.TensorType((2, ir.ANY), "float32")),
        ("Tensor[(3,), bool]", ir.TensorType((3,), "bool")),
        ("Tensor[(1i64, meta[tir.SizeVar][0]), int8]", ir.TensorType((1, ir.ANY), "int8")),
        ("Tensor[(), int32]", I32),
        ("int32[]", I32),
        ("(int32)", I32),
        ("(int32,)", ir.TupleType((I32,))),
        ("ref(float32)", ir.RefType(F32)),
        ("Ref[float32]", ir.RefType(F32)),
        ("List[meta[IncompleteType][0]]", ir.DataType("List", (ir.UNKNOWN,))),
        ("fn [A](A) -> ()", ir.FuncType((ir.TypeParam("A"),), ir.UNIT, ("A",))),
    ],
)
def test_types(text, expected):
    assert parse_type(text) == expected


def test_a_constructor_may_be_declared_below_its_use():
    module = parse_text("def @main() { (box(1), abs, Nil) }\ntype Box[A] { box(A), two(Box[A]) }")
    body = module.functions["main"].body
    apply = body.bindings[0].value
    result = body.result if isinstance(body.result, ir.Tuple) else body.bindings[-1].value
    assert isinstance(apply.callee, ir.ConstructorRef)
    assert [type(atom) for atom in result.fields[1:]] == [ir.OpRef, ir.ConstructorRef]
    assert module.types["Box"].constructors == (
        ir.Constructor("box", (ir.TypeParam("A"),)),
        ir.Constructor("two", (ir.DataType("Box", (ir.TypeParam("A"),)),)),
    )


def test_prelude_names_may_hold_a_shape():
    module = parse_text(
        "type static_tensor_int8_?_4_t { tensor_nil_int8_?_4 }\n"
        "def @empty_int8_?() -> static_tensor_int8_?_4_t[] { tensor_nil_int8_?_4 }"
    )
    function = module.functions["empty_int8_?"]
    assert function.result == ir.DataType("static_tensor_int8_?_4_t")
    assert function.body.result.name in module.constructors


def test_symbolic_kernel():
    n, k = dims.symbol("n"), dims.symbol("k", signed=True)
    function = main(
        "fn [n: dim, k: int](%x: Tensor[(n, 12*n + 1), float32], Primitive=1, Packed=[1])"
        " -> Tensor[(n*(n + 2), 4), float32] { reshape(%x, newshape=[n, 2*k - 1, -k, -3*n, -1]) }"
    )
    assert function.symbols == (n, k)
    assert [dims.bounds(symbol)[0] for symbol in function.symbols] == [0, -math.inf]
    assert function.params[0].type.shape == (n, 12 * n + 1)
    assert function.result.shape == (n * n + 2 * n, 4)
    assert function.body.bindings[0].value.attrs["newshape"] == (n, 2 * k - 1, -k, -3 * n, -1)


def test_origins():
    text = (
        "def @main(%x: float32) {\n"
        "  %7 = scatter(%x, 10, %x) /* ty=float32 span=a/b;c:0:3:4 */;\n"
        "  let %y = exp(%7) /* old/span */ /* ty=int4 */;\n"
        "  %y\n"
        "}"
    )
    first, second = [binding.origin for binding in main(text).body.bindings]
    assert (first.line, first.column, first.width) == (2, 8, 7)
    assert (first.label, first.op, first.span) == ("%7", "scatter", "a/b;c:0")
    assert [(arg.column, arg.width) for arg in first.args] == [(16, 2), (20, 2), (24, 2)]
    assert first.noted_type == F32
    assert (second.label, second.span, second.noted_type) == ("%y", "old/span", None)


def test_qnn_scales_warn_once():
    text = "fn (%x{}) {{ qnn.dequantize(qnn.quantize(%x, {scale}, 0), {scale}, 0) }}"
    with pytest.warns(ir.RelayWarning, match="six digits(.|\n)*save_json") as caught:
        parse_text(text.format("", scale="0.0235294f"))
    assert len(caught) == 1
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        parse_text(text.format("", scale="0.023529412f"))
        parse_text(text.format(", Primitive=1", scale="0.5f"))


@pytest.mark.parametrize("line", ["%{new} = abs(%{old});", "let %{new} = abs(%{old});"])
def test_a_long_chain_needs_no_stack(line):
    count = 5000
    lines = [line.format(new=i + 1, old=i) for i in range(count)]
    assert len(steps("\n".join(["def @main(%0: int32) {", *lines, f"%{count} }}"]))) == count


def test_a_long_chain_written_backwards():
    lines = [f"%{i + 1} = abs(%{i});" for i in reversed(range(3000))]
    assert len(steps("\n".join(["def @main(%0: int32) {", *lines, "%3000 }"]))) == 3000


def test_deeply_nested_branches():
    block, depth = main("fn (%c) {" + "if (%c) { 1 } else {" * 2000 + "0" + "}" * 2001).body, 0
    while block.bindings:
        block, depth = block.bindings[0].value.otherwise, depth + 1
    assert depth == 2000


def test_reading_text_does_not_import_tvm():
    code = "import sys, relay2py.readers.text as t; t.parse_text('1'); print('tvm' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "False"
