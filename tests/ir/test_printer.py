import subprocess
import sys

import numpy as np
import pytest

from relay2py import ir, parse
from relay2py.base.dtypes import numpy_dtype
from relay2py.ir import dims
from relay2py.ir.printer import print_function, print_module
from relay2py.ir.structure import structural_hash, structurally_equal

VECTOR = ir.TensorType((2,), "float32")
PROGRAMS = [
    "def @main(%x: Tensor[(2, ?), float32]) { %3 = exp(%x); add(%3, %3) }",
    'def @main(%x) { clip(%x, a_min=-inff, a_max=0.1234567890123f, s="a\\"\\n", t=[[1], None]) }',
    """def @main(%x, %c) {
      %0 = exp(%x); %1 = if (%c) { add(%0, %x) } else { %0 }; (%1, %0, (), (%x,)).1 }""",
    """def @main() {
      let %r = ref(1); %0 = (let %u = ref_write(%r, 2); ref_read(%r)); (ref_read(%r), %0) }""",
    """type List[A] { Cons(A, List[A]), Nil }
    def @first[A](%xs: List[(A, A)], %or: A) -> A {
      match? (%xs) { Cons((%a, _), _) => %a, Nil => %or } }
    def @main() { let %f = fn (%n: int32) -> int32 { %f(%n) }; @first(Nil, %f) }""",
    'def @main(%x) { fn (%x, Primitive=1, Packed=[1], Compiler="c") { %x }(%x) }',
    "def @main(%x) { let %y = %x; let %y = exp(%y); let %unused = log(%y); %y }",
]


def module_of(params, bindings, result):
    return ir.Module({"main": ir.Function(params, ir.Block(tuple(bindings), result))})


def round_trip(module):
    again = parse(print_module(module))
    assert structurally_equal(module, again)
    return again.functions["main"]


@pytest.mark.parametrize("text", PROGRAMS)
def test_text_reads_back_equal(text):
    round_trip(parse(text))


@pytest.mark.parametrize("dtype", ir.DTYPES)
def test_constants_keep_every_bit(dtype):
    element = numpy_dtype(dtype)
    values = np.frombuffer(np.random.default_rng(0).bytes(50 * element.itemsize), element)
    if dtype == "bool":
        values = np.array([True, False])
    elif dtype in ir.FLOATS:
        with np.errstate(invalid="ignore"):
            values = values[values == values]
        values = np.concatenate([values, np.array([0.1, -0.0, np.inf, -np.inf, np.nan], element)])
    arrays = [values, values[:0], *[np.array(value) for value in values]]
    result = ir.Tuple(tuple(ir.Constant(array) for array in arrays))
    (binding,) = round_trip(module_of((), [], result)).body.bindings
    assert [c.data.tobytes() for c in binding.value.fields] == [a.tobytes() for a in arrays]


def test_odd_names_survive_and_equal_names_are_told_apart():
    names = ["input.1", "input", "a b", 'q"\\\n', "0", "é", "conv.weight", "x", "x", "x_1", ""]
    params = tuple(ir.Var(name) for name in names)
    field = ir.Binding(ir.Var(""), ir.Field(params[1], 1))
    function = round_trip(module_of(params, [field], ir.Tuple((*params, field.var))))
    assert [p.name for p in function.params][:8] == names[:8]


def test_any_order_of_bindings_is_kept():
    rng = np.random.default_rng(0)
    for _ in range(100):
        x = ir.Var("x")
        known, bindings = [x], []
        for index in range(rng.integers(1, 7)):
            args = tuple(known[i] for i in rng.integers(len(known), size=2))
            known.append(ir.Var(str(rng.choice(["", "", "", "1", "v"]))))
            bindings.append(ir.Binding(known[-1], ir.Call("add", args, {"k": index})))
        round_trip(module_of((x,), bindings, known[rng.integers(len(known))]))


def kernel(n_name="n", k_name="k", *, op="roll", dtype="float32", swap=False):
    n, k = dims.symbol(n_name), dims.symbol(k_name, signed=True)
    x, y = ir.Var("x", ir.TensorType((n, 2), dtype)), ir.Var("")
    call = ir.Call(op, (x,), {"by": (2 * k + n if swap else 2 * n + k,)})
    return ir.Function((x,), ir.Block((ir.Binding(y, call),), y), symbols=(n, k))


def test_a_kernel_is_one_line():
    text = print_function(kernel())
    assert text == "fn [n: dim, k: int](%x: Tensor[(n, 2), float32]) { roll(%x, by=[k + 2*n]) }"
    assert structural_hash(parse(text).functions["main"]) == structural_hash(kernel())


def test_the_hash_is_blind_to_names_and_to_nothing_else():
    assert structural_hash(kernel("a", "z")) == structural_hash(kernel())
    others = [kernel(), kernel(op="shift"), kernel(dtype="int8"), kernel(swap=True)]
    texts = ["add(%x, %y)", "add(%y, %x)", "add(%x, 1f)", "add(%x, 1)", "add(%x, 2)", "(%x, %y)"]
    others += [parse(f"fn (%x, %y) {{ {text} }}").functions["main"] for text in texts]
    assert len({structural_hash(function) for function in others}) == len(others)


def test_the_hash_is_the_same_in_another_process():
    code = (
        "import sys, relay2py; from relay2py.ir.structure import structural_hash;"
        "print(structural_hash(relay2py.parse(sys.argv[1]).functions['main']))"
    )
    found = subprocess.check_output([sys.executable, "-c", code, PROGRAMS[2]], text=True)
    assert found.strip() == structural_hash(parse(PROGRAMS[2]).functions["main"])


def test_without_metadata_a_constant_leaves_its_type():
    module = module_of((), [], ir.Constant(np.ones(2, "float32")))
    absent = parse(print_module(module, metadata=False)).functions["main"].body.result
    assert (type(absent), absent.type) == (ir.Absent, VECTOR)


def test_steps_that_passes_make_are_readable():
    n, x = dims.symbol("n"), ir.Var("x", VECTOR)
    values = [
        ir.ReadDims(x, (n,)),
        ir.Check(n >= 1, "empty"),
        ir.PackDims((n, 2)),
        ir.View(x),
        ir.Keep(x, "%3"),
        ir.KernelCall(kernel(), (x,), (n, -1)),
    ]
    text = print_module(module_of((x,), [ir.Binding(ir.Var("", VECTOR), v) for v in values], x))
    for part in ["read_dims(%x, [n])", '"empty")', "pack_dims([n, 2])", "view(%x)", "[n, -1](%x)"]:
        assert part in text


def test_source_numbers_and_types_are_shown():
    x, y, z = ir.Var("x", VECTOR), ir.Var("41", VECTOR), ir.Var("", VECTOR)
    bindings = [ir.Binding(y, ir.Call("exp", (x,))), ir.Binding(z, ir.Call("log", (y,)))]
    text = print_module(module_of((x,), bindings, z), types=True)
    assert "%41 = exp(%x) /* ty=Tensor[(2), float32] */;" in text
