import numpy as np
import pytest

from relay2py import ir
from relay2py.ir import graph as g
from relay2py.ir import walk
from relay2py.ir.flatten import flatten


def call(op, *args, label=""):
    return g.Call(ir.OpRef(op), args, origin=ir.Origin(label=label))


def steps(block):
    return [getattr(b.value, "op", type(b.value).__name__) for b in block.bindings]


def bound_vars(function):
    found = list(function.params)
    for binding in walk.all_bindings(function.body):
        found += [binding.var, *getattr(binding.value, "params", ())]
    return found


X, C = ir.Var("x"), ir.Var("c")


def test_order_is_depth_first_and_a_shared_node_is_computed_once():
    shared = call("exp", X, label="%7")
    body = call("add", call("log", call("abs", X), shared), call("negative", shared))
    block = flatten(g.Function((X,), body)).body
    assert steps(block) == ["abs", "exp", "log", "negative", "add"]
    assert block.bindings[1].var.name == "7"


def test_a_node_goes_to_the_innermost_scope_that_covers_its_uses():
    both, one = call("exp", X), call("log", X)
    body = g.If(C, call("add", both, one, one), call("negative", both))
    block = flatten(g.Function((X, C), body)).body
    assert steps(block) == ["exp", "If"]
    branch = block.bindings[1].value
    assert (steps(branch.then), steps(branch.otherwise)) == (["log", "add"], ["negative"])


def test_effects_keep_their_order():
    r, unit = ir.Var("r"), ir.Var("unit")
    inner = g.Let(unit, g.RefWrite(r, X), g.RefRead(r))
    body = g.Let(r, g.RefNew(X), g.Tuple((g.RefRead(r), inner, g.RefRead(r))))
    expected = ["RefNew", "RefRead", "RefWrite", "RefRead", "RefRead", "Tuple"]
    assert steps(flatten(g.Function((X,), body)).body) == expected


def test_a_let_of_a_bound_node_is_an_alias():
    a, b, value = ir.Var("a"), ir.Var("b"), call("exp", X)
    first, second = flatten(g.Function((X,), g.Let(a, value, g.Let(b, value, b)))).body.bindings
    assert (first.var.name, first.value.op, second.value) == ("a", "exp", first.var)


def test_a_closure_can_call_itself():
    f, n = ir.Var("f"), ir.Var("n")
    body = g.Let(f, g.Function((n,), g.Call(f, (n,))), f)
    (binding,) = flatten(g.Function((), body)).body.bindings
    assert binding.value.body.bindings[0].value.callee is binding.var


def test_a_var_with_two_binders_becomes_two_vars():
    shared = call("exp", X)
    function = flatten(g.Function((X,), g.Call(g.Function((X,), shared), (shared,))))
    closure, outer, _ = function.body.bindings
    assert outer.value.args == function.params
    assert closure.value.body.bindings[0].value.args == closure.value.params
    assert len(set(bound_vars(function))) == len(bound_vars(function))


def test_a_let_value_sees_the_var_that_the_let_hides():
    function = flatten(g.Function((X,), g.Let(X, call("exp", X), call("log", X))))
    first, second = function.body.bindings
    assert (first.value.args, second.value.args) == (function.params, (first.var,))


def test_a_shared_let_reads_the_var_of_each_function_that_uses_it():
    shared = g.Let(X, call("exp", X), X)
    function = flatten(g.Function((X,), g.Call(g.Function((X,), shared), (shared,))))
    closure, outer, _ = function.body.bindings
    assert outer.value.args == function.params
    assert closure.value.body.bindings[0].value.args == closure.value.params


@pytest.mark.parametrize(
    "body",
    [X, g.Tuple((g.Let(X, C, X), X)), g.Let(X, call("exp", X), X), g.If(C, g.Let(X, C, X), X)],
)
def test_a_var_outside_its_scope_is_an_error(body):
    with pytest.raises(ir.RelayError, match="%x is used outside its scope"):
        flatten(g.Function((C,), body))


def test_long_chains_need_no_stack():
    value = X
    for _ in range(20_000):
        value = call("exp", value)
    names = [ir.Var("v") for _ in range(20_000)]
    body = call("add", names[-1], value)
    for var, previous in zip(names[::-1], [*names[-2::-1], value]):
        body = g.Let(var, call("log", previous), body)
    found = steps(flatten(g.Function((X,), body)).body)
    assert found == ["exp"] * 20_000 + ["log"] * 20_000 + ["add"]


def test_a_node_that_every_nested_branch_uses_is_computed_outside():
    shared = call("exp", X)
    body = ir.Constant(np.array(0))
    for _ in range(2000):
        body = g.If(C, call("log", shared), body)
    block = flatten(g.Function((X, C), body)).body
    assert steps(block) == ["exp", "If"]
    assert len(list(walk.all_blocks(block))) == 4001
