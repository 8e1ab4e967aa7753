"""The verifier accepts what the passes make, and catches each kind of broken IR."""

import itertools
import sys
from dataclasses import replace

import numpy as np
import pytest

import relay2py
from relay2py import ir
from relay2py.check import check
from relay2py.check.verify import verify_module
from relay2py.ir import dims
from relay2py.ir.verify import Form, InvalidIR, verify
from relay2py.passes.pipeline import stages


def tensor(*shape, dtype="float32"):
    return ir.TensorType(shape, dtype)


N, M = dims.symbol("n"), dims.symbol("m")
VECTOR, MATRIX, BOOL = tensor(4), tensor(2, 2), tensor(dtype="bool")
X, FLAG, RAGGED = ir.Var("x", VECTOR), ir.Var("flag", BOOL), ir.Var("ragged", tensor(N))
Y, Z, P = ir.Var("y", VECTOR), ir.Var("z", VECTOR), ir.Var("p", VECTOR)
SQUARE = ir.Var("square", MATRIX)
REF = ir.Var("ref", ir.RefType(VECTOR))
CLOSURE = ir.Var("f", ir.FuncType((VECTOR,), VECTOR))
BOX = ir.TypeDef("Box", (), (ir.Constructor("Full", (VECTOR,)),))
BOXED = ir.Var("boxed", ir.DataType("Box"))


def block(*steps, result=X):
    """Each step is a var, or the type of an unnamed one, and its value."""
    bindings = [
        ir.Binding(var if isinstance(var, ir.Var) else ir.Var("", var), value, ir.Origin(line=line))
        for line, (var, value) in enumerate(steps, 1)
    ]
    return ir.Block(tuple(bindings), result)


def program(*steps, result=X):
    params = (X, FLAG, RAGGED, SQUARE, REF, CLOSURE, BOXED)
    return ir.Module(
        {"main": ir.Function(params, block(*steps, result=result), VECTOR)}, {"Box": BOX}
    )


def exp(atom):
    return ir.Call("exp", (atom,))


def kernel(*steps, **changes):
    body = block(*(steps or [(Z, exp(P))]), result=Z)
    return replace(ir.Function((P,), body, VECTOR, attrs={"Primitive": 1}), **changes)


def launch(function, *args, extents=()):
    return Y, ir.KernelCall(function, args or (X,), extents)


def matching(pattern, subject=BOXED, result=X):
    return Y, ir.Match(subject, (ir.Clause(pattern, block(result=result)),))


READ_N = (ir.UNIT, ir.ReadDims(RAGGED, (N,), of_shape=True))
BRANCH = ir.If(FLAG, block((Z, exp(X)), result=Z), block())
WEIGHT = ir.Constant(np.ones(4, "float32"))

BROKEN = {
    Form.CHECKED: [
        ("%z is used out of scope", [(Y, exp(Z))]),
        ("%z is used out of scope", [(Y, exp(Z)), (Z, exp(X))]),
        ("%y is used out of scope", [(Y, exp(Y))]),
        ("%z is used out of scope", [(Y, BRANCH), (VECTOR, exp(Z))]),
        ("%y is bound twice", [(Y, exp(X)), (Y, exp(X))]),
        ("%z is bound twice", [(Y, BRANCH), (Z, exp(X))]),
        ("%x is bound twice", [(CLOSURE.type, ir.Function((X,), block(), VECTOR))]),
        ("@other is not defined", [(Y, ir.Apply(ir.Global("other", CLOSURE.type), (X,)))]),
        ("@main is fn", [(Y, ir.Apply(ir.Global("main", CLOSURE.type), (X,)))]),
        ("no constructor Empty", [(BOXED.type, ir.ConstructorRef("Empty", BOXED.type))]),
        ("Absent cannot be an operand", [(Y, exp(ir.Absent("meta[relay.Constant][0]", VECTOR)))]),
        ("pxe is not a supported operator", [(Y, ir.Call("pxe", (X,)))]),
        ("exp refuses its inputs", [(Y, ir.Call("exp", (X, X)))]),
        ("do not broadcast", [(Y, ir.Call("add", (X, SQUARE)))]),
        ("not normalised", [(Y, ir.Call("nn.softmax", (X,), {"axis": -1}))]),
        ("no attribute axes", [(Y, ir.Call("nn.softmax", (X,), {"axes": 0}))]),
        ("the result of exp is", [(MATRIX, exp(X))]),
        ("the result of exp is", [(tensor(4, dtype="int32"), exp(X))]),
        ("the result of exp has no type", [(ir.UNKNOWN, exp(X))]),
        ("not a TupleType", [(Y, ir.Field(X, 0))]),
        ("has no field 1", [(Y, ir.Field(ir.Tuple((X,)), 1))]),
        ("the result of Field is", [(Y, ir.Field(ir.Tuple((SQUARE,)), 0))]),
        ("not a FuncType", [(Y, ir.Apply(X, ()))]),
        ("takes 1 values, not 2", [(Y, ir.Apply(CLOSURE, (X, X)))]),
        ("value 1 for the callee", [(Y, ir.Apply(CLOSURE, (SQUARE,)))]),
        ("the condition is", [(Y, ir.If(X, block(), block()))]),
        ("the result of a branch", [(Y, ir.If(FLAG, block(), block(result=SQUARE)))]),
        ("the function's result", [(CLOSURE.type, ir.Function((P,), block(result=FLAG), VECTOR))]),
        ("the result of a clause", [matching(ir.Wildcard(), result=SQUARE)]),
        ("has 0 fields, not 1", [matching(ir.ConstructorPattern("Full", ()))]),
        ("what Full matches", [matching(ir.ConstructorPattern("Full", (P,)), X)]),
        ("what %q matches", [matching(ir.ConstructorPattern("Full", (ir.Var("q", BOOL),)))]),
        ("not a RefType", [(Y, ir.RefRead(X))]),
        ("the value that is written", [(ir.UNIT, ir.RefWrite(REF, SQUARE))]),
        ("a View precedes shapes", [(MATRIX, ir.View(X))]),
    ],
    Form.SHAPED: [
        ("was not expanded", [(Y, ir.Call("zeros_like", (X,)))]),
        ("n is not defined", [(tensor(N), exp(RAGGED))]),
        ("m is not defined", [READ_N, (ir.UNIT, ir.Check(dims.equal(N // 2, M), "no"))]),
        ("n is not defined", [(Y, ir.Call("reshape", (X,), {"newshape": (N,)}))]),
        (
            "n is not defined",
            [(Y, ir.If(FLAG, block(READ_N), block())), (tensor(1), ir.PackDims((N,)))],
        ),
        ("n is defined twice", [READ_N, READ_N]),
        ("no named symbol", [(ir.UNIT, ir.ReadDims(RAGGED, (2 * N,), of_shape=True))]),
        ("does not give 2 dimensions", [(ir.UNIT, ir.ReadDims(RAGGED, (N, M), of_shape=True))]),
        ("the result of exp is", [READ_N, (tensor(N + 1), exp(RAGGED))]),
        ("does not hold 1 dimensions", [(tensor(2, dtype="int64"), ir.PackDims((3,)))]),
        ("is no view of", [(tensor(5), ir.View(X))]),
        ("before fusion", [launch(kernel())]),
    ],
    Form.FUSED: [
        ("exp is in no kernel", [(Y, exp(X))]),
        ("%x is free in a kernel", [launch(kernel((Z, exp(X))))]),
        ("holds a tensor constant", [launch(kernel((Z, exp(WEIGHT))))]),
        ("a kernel holds a View", [launch(kernel((Z, ir.View(P))))]),
        ("not marked Primitive", [launch(kernel(attrs={}))]),
        ("the function's result", [launch(kernel(result=MATRIX))]),
        ("a kernel takes 1 values, not 2", [launch(kernel(), X, X)]),
        ("value 1 for a kernel", [launch(kernel(), SQUARE)]),
        ("the result of KernelCall", [(MATRIX, launch(kernel())[1])]),
        ("takes 1 symbols, not 0", [launch(kernel(symbols=(N,)))]),
        ("n is not defined", [READ_N, launch(kernel(result=tensor(N)))]),
        (
            "the result of KernelCall",
            [launch(kernel(result=tensor(N), symbols=(N,)), extents=(5,))],
        ),
        ("packed, but is no constant", [launch(kernel(attrs={"Primitive": 1, "Packed": (0,)}))]),
    ],
}


@pytest.mark.parametrize(
    ("form", "words", "steps"), [(form, *case) for form, cases in BROKEN.items() for case in cases]
)
def test_broken_ir_is_caught_at_its_binding(form, words, steps):
    with pytest.raises(InvalidIR, match=words) as caught:
        verify_module(program(*steps), form)
    assert caught.value.origin.line in range(1, len(steps) + 1)


def test_the_same_pieces_pass_when_they_are_sound():
    shaped = [READ_N, (tensor(N), exp(RAGGED)), (Y, BRANCH), (MATRIX, ir.View(Y))]
    assert verify_module(program(*shaped, result=Y), Form.SHAPED) is None
    assert verify_module(program(launch(kernel()), result=Y), Form.FUSED) is None


def test_every_stage_of_a_program_with_everything_is_valid():
    text = """def @main(%x: Tensor[(?, 6), float32], %n: int32) {
        let %cell = ref(%x);
        let %loop = fn (%i: int32) -> () {
            if (less(%i, %n)) { ref_write(%cell, tanh(ref_read(%cell))); %loop(add(%i, 1)) }
            else { () }
        };
        %loop(0);
        let %rows = @map(fn (%r) { reshape(%r, newshape=[-1, 3]) }, Cons(ref_read(%cell), Nil));
        match (%rows) { Cons(%first, _) => argwhere(%first), Nil => argwhere(%x) }
    }"""
    names = [name for name, _ in stages(check(relay2py.parse(text)), 2, verify=True)]
    assert (names[0], names[-1]) == ("regions", "fuse")


def test_the_end_of_a_long_chain_is_reached_without_recursion():
    values = [X, *[ir.Var("", VECTOR) for _ in range(5000)]]
    steps = [(new, exp(old)) for old, new in itertools.pairwise(values)]
    module, deepest = program(*steps, (MATRIX, exp(values[-1]))), 0

    def type_call(call, types):
        nonlocal deepest
        frame, depth = sys._getframe(), 0
        while frame := frame.f_back:
            depth += 1
        deepest = max(deepest, depth)
        return types[0]

    with pytest.raises(InvalidIR) as caught:
        verify(module, Form.SHAPED, type_call)
    assert caught.value.origin.line == 5001
    assert deepest < 200
