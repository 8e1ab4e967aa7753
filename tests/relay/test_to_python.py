"""`to_python` and `run_as_python`."""

import ast
import subprocess
import sys

import astor
import numpy as np
import pytest
import tvm
from support import assert_close, random, to_numpy

import relay2py
from relay2py import RelayError, relay
from relay2py.relay.testing import run_as_python, to_python


def execute(tree):
    namespace = {}
    exec(compile(tree, "<string>", "exec"), namespace)
    return namespace["_py_out"]


def printed_with_separate_locals(tree):
    names = {}
    exec(astor.to_source(tree), {}, names)
    return names["_py_out"]


@pytest.fixture(params=[None, execute, printed_with_separate_locals])
def evaluate(request):
    if request.param is None:
        return run_as_python
    return lambda *args, **named: request.param(to_python(*args, **named))


def items(values):
    found = []
    while values.fields:
        first, values = values.fields
        found.append(first.numpy().item())
    return found


def test_nested_tuples_and_exact_constants(evaluate):
    odd = np.array([np.nan, -np.inf, -0.0, 1e-42], "float32")
    large = random(40, 50)
    value = evaluate(relay.Tuple([relay.Tuple([]), relay.Tuple([odd, relay.exp(large)])]))
    assert value[0] == () and value[1][0].numpy().tobytes() == odd.tobytes()
    assert_close(value[1][1].numpy(), np.exp(large))


def test_effects_run_from_left_to_right(evaluate):
    cell = relay.var("cell")

    def doubled():
        write = relay.RefWrite(cell, relay.RefRead(cell) * 2)
        return relay.Let(relay.var("_"), write, relay.RefRead(cell))

    body = relay.Tuple([relay.RefRead(cell), doubled(), relay.If(False, doubled(), 0), doubled()])
    *seen, ref = evaluate(relay.Let(cell, relay.RefCreate(3), relay.Tuple([body, cell])))
    assert to_numpy(seen[0]) == (3, 6, 0, 12) and ref.value.numpy() == 12


def test_data_types_and_patterns(evaluate):
    mod, either, a = relay.IRModule(), relay.GlobalTypeVar("either"), relay.TypeVar("a")
    left, right = (relay.Constructor(name, [a], either) for name in ("left", "right"))
    mod[either] = relay.TypeData(either, [a], [left, right])
    x = relay.var("x")
    pair = relay.PatternTuple([relay.PatternWildcard(), relay.PatternVar(x)])
    clauses = [
        relay.Clause(relay.PatternConstructor(left, [pair]), right(x)),
        relay.Clause(relay.PatternWildcard(), left(0)),
    ]
    value = evaluate(relay.Match(left(relay.Tuple([1, 2])), clauses), mod)
    assert (value.tag, value.fields[0].numpy()) == (right.tag, 2) == (1, 2)
    assert mod.get_type("either") == (either, left, right)


def test_prelude_with_an_operator_as_a_value(evaluate):
    p = relay.Prelude(relay.IRModule())
    _, cons, nil = p.mod.get_type("List")
    numbers = cons(1, cons(2, cons(3, nil())))
    assert items(evaluate(p.rev(p.map(relay.op.get("negative"), numbers)), p.mod)) == [-3, -2, -1]
    assert evaluate(p.length, p.mod)(evaluate(numbers, p.mod)).numpy() == 3


def test_functions_globals_and_modules_give_callables(evaluate):
    x = relay.var("x", shape=(3,))
    mod = relay.IRModule({"main": relay.Function([x], -x), "class": relay.Function([x], x * x)})
    main, square = mod.get_global_vars()
    data = random(3)
    for expr, module, expected in [
        (square, mod, data * data),
        (relay.Function([x], main(square(x))), mod, -data * data),
        (relay.TupleGetItem(relay.Tuple([square, main]), 1), mod.to_ir(), -data),
        (relay2py.parse(mod.astext()), None, -data),
    ]:
        assert_close(evaluate(expr, module)(data).numpy(), expected)
    assert len(mod.get_global_vars()) == 2


def test_targets():
    assert run_as_python(relay.const(2) * 3, target=tvm.target.Target("llvm")).numpy() == 6
    with pytest.raises(RelayError, match="GPU"):
        to_python(relay.const(1), target="vulkan")


def test_an_open_expression_is_refused():
    with pytest.raises(RelayError, match="%x is used outside its scope"):
        to_python(relay.exp(relay.var("x", "float32")))


def test_a_fault_at_run_time_names_the_operator(evaluate):
    with pytest.raises(RelayError, match="divide"):
        evaluate(relay.const([1, 2]) / relay.const([1, 0]))


def test_the_text_runs_in_a_fresh_process(tmp_path):
    data, weight = random(2, 30), random(20, 30)
    tree = relay2py.to_python(relay.nn.dense(data, weight))
    assert isinstance(tree, ast.Module)
    script = astor.to_source(tree) + "import numpy\nnumpy.save('out.npy', _py_out.numpy())\n"
    assert "_lowered_op_" in script
    subprocess.run([sys.executable, "-"], input=script, text=True, cwd=tmp_path, check=True)
    assert_close(np.load(tmp_path / "out.npy"), data @ weight.T)
