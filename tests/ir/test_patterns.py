"""The pattern language: what matches, what a match holds, and rewriting by rules."""

import itertools

import numpy as np
import pytest

import relay2py
from relay2py import ir
from relay2py.check import check, refine_shapes
from relay2py.ir.matching import BlockGraph
from relay2py.ir.paths import Chain, Descendant, Dominator
from relay2py.ir.patterns import (
    any_op,
    is_apply,
    is_atom,
    is_constant,
    is_field,
    is_function,
    is_if,
    is_number,
    is_op,
    is_tuple,
    is_var,
    wildcard,
)
from relay2py.ir.structure import structurally_equal
from relay2py.ops import OPS, Fusion
from relay2py.passes.rewrite import Rule, apply_rules, ops_where

MATRIX = ir.TensorType((4, 4), "float32")
X, Y = is_var("x"), is_var("y")
exp, tanh, relu, dense = is_op("exp"), is_op("tanh"), is_op("nn.relu"), is_op("nn.dense")


def program(body):
    text = f"def @main(%x: {MATRIX}, %y: {MATRIX}, %c: bool) {{ {body} }}"
    return refine_shapes(check(relay2py.parse(text)))


def matched(pattern, body, canonical=False):
    """The match at the result, or at the first field of a result that is `(value, others...)`."""
    block = program(body).functions["main"].body
    root = block.result.fields[0] if body.endswith(",)") else block.result
    return pattern.match(root, BlockGraph(block, OPS, canonical=canonical))


def twice(pattern):
    return exp(pattern) + tanh(pattern)


LAYER = dense(X, Y).optional(lambda product: product + wildcard()).optional(relu)
SOFTMAX = is_op("nn.softmax")(X)
SPLIT = is_op("split")(X)
CLOSURE = is_function([is_var("a")], exp(is_var("a")))


@pytest.mark.parametrize(
    ("pattern", "fitting", "others"),
    [
        (X, ["%x"], ["%y", "exp(%x)", "1f"]),
        (is_var(), ["%x", "%y"], ["exp(%x)", "1f"]),
        (is_constant(), ["1f"], ["%x"]),
        (X * 2, ["%x * 2f", "2f * %x"], ["%x * 3f", "%x * %y"]),
        (X + is_number(), ["%x + 5f"], ["%x + %y"]),
        (X + Y, ["%x + %y", "%y + %x"], ["%x + %x", "%x - %y"]),
        (X - Y, ["%x - %y"], ["%y - %x"]),
        (1 / X, ["1f / %x"], ["%x / 1f"]),
        ((exp | tanh)(X), ["exp(%x)", "tanh(%x)"], ["log(%x)", "fast_exp(%x)"]),
        (exp(X) | -Y, ["exp(%x)", "negative(%y)"], ["exp(%y)", "negative(%x)"]),
        (any_op().with_any_inputs(), ["exp(%x)", "%x + %y"], ["%x"]),
        (any_op()(X), ["exp(%x)"], ["%x + %y"]),
        (any_op().with_an_input(Y), ["exp(%y)", "%x - %y"], ["%x - %x"]),
        (
            LAYER,
            ["nn.dense(%x, %y)", "nn.relu(nn.dense(%x, %y))", "nn.relu(1f + nn.dense(%x, %y))"],
            ["nn.relu(nn.dense(%x, %y)) + 1f"],
        ),
        (twice(wildcard()), ["%0 = log(%x); tanh(%0) + exp(%0)"], ["exp(log(%x)) + tanh(log(%x))"]),
        (SOFTMAX.has_attr(axis=-1), ["nn.softmax(%x)"], ["nn.softmax(%x, axis=0)"]),
        (SOFTMAX.has_attr(nothing=0), [], ["nn.softmax(%x)"]),
        (is_op("sum")(X).has_attr(axis=[0]), ["sum(%x, axis=[0])"], ["sum(%x)"]),
        (wildcard().has_type(MATRIX), ["%x"], ["sum(%x)", "%x > %y"]),
        (wildcard().has_dtype("bool"), ["%c", "%x > %y"], ["%x", "(%c, %c)"]),
        (wildcard().has_shape([4]), ["sum(%x, axis=[0])"], ["%x", "(%c, %c)"]),
        (is_tuple([X, exp(Y)]), ["(%x, exp(%y))"], ["(exp(%y), %x)", "(%x, exp(%y), %x)", "%x"]),
        (is_op("concatenate")(is_tuple()), ["concatenate((%x, %y, %x))"], ["exp(%x)"]),
        (
            is_field(SPLIT, 1),
            ["split(%x, indices_or_sections=2).1"],
            ["split(%x, indices_or_sections=2).0"],
        ),
        (is_field(SPLIT), ["split(%x, indices_or_sections=2).0"], ["%x"]),
        (
            is_if(is_var("c"), exp(X), Y),
            ["if (%c) { exp(%x) } else { %y }"],
            ["if (%c) { %y } else { exp(%x) }"],
        ),
        (CLOSURE, ["fn (%a: float32) { exp(%a) }"], ["fn (%a: float32) { exp(%x) }"]),
        (
            is_apply(is_function(None, wildcard()).has_attr(Composite="f"), [X]),
            [f'%0 = fn (%a: {MATRIX}, Composite="f") {{ %a }}; %0(%x)'],
            [f'%0 = fn (%a: {MATRIX}, Composite="g") {{ %a }}; %0(%x)'],
        ),
        (tanh(exp(X).used_once()), ["tanh(exp(%x))"], ["%0 = exp(%x); (tanh(%0), %0,)"]),
        (
            twice(relu(X)).private(),
            ["%0 = nn.relu(%x); (exp(%0) + tanh(%0), %x,)"],
            ["%0 = nn.relu(%x); (exp(%0) + tanh(%0), %0,)"],
        ),
    ],
)
def test_what_matches(pattern, fitting, others):
    assert [body for body in fitting if not matched(pattern, body)] == []
    assert [body for body in others if matched(pattern, body)] == []


def test_a_later_failure_undoes_an_earlier_choice_of_order():
    a, b = wildcard(), wildcard()
    match = matched((a + b) - a, "(%x + %y) - %y")
    assert (match[a].name, match[b].name) == ("y", "x")


def test_what_a_match_holds():
    bias, inner = is_constant(), SOFTMAX
    pattern = exp(inner.optional(lambda value: value + bias))
    match = matched(pattern, "exp(2f + nn.softmax(%x, axis=0))")
    assert match.constant(bias).data == 2
    assert (match.attrs(inner), match.shape(inner)) == ({"axis": 0}, (4, 4))
    assert [match.call(atom).op for atom in match.interior] == ["nn.softmax", "add"]
    assert is_atom(match[X]).match(match.call(inner).args[0], match.graph)
    assert bias not in matched(pattern, "exp(nn.softmax(%x))")


def test_the_canonical_form_has_no_noops_or_synonyms():
    body = 'fast_exp(copy(cast(%x, dtype="float32"))) + tanh(reshape(%x, newshape=[4, 4]))'
    assert matched(twice(wildcard()), body, canonical=True)
    assert not matched(twice(wildcard()), body)
    assert not matched(exp(X), 'exp(cast(%x, dtype="float64"))', canonical=True)
    shared = "%0 = exp(%x); (tanh(copy(%0)), %0,)"
    assert not matched(tanh(exp(X).used_once()), shared, canonical=True)


def test_a_chain_gives_each_link_its_own_captures():
    term = is_number()
    chain = Chain(exp(X), lambda value: value + term, 3)
    match = matched(chain, "3f + (exp(%x) + 1f + 2f)")
    assert [link.constant(term).data for link in match.links(chain)] == [1, 2, 3]
    assert matched(chain, "exp(%x)").links(chain) == ()
    assert not matched(chain, "exp(%x) + 1f + 2f + 3f + 4f")


def test_a_descendant_is_found_through_many_diamonds():
    steps = "".join(f"%{i + 1} = exp(%{i}) + tanh(%{i});" for i in range(30))
    body = f"%0 = nn.dense(%x, %y); {steps} %30"
    through = ops_where(lambda op: op.fusion is Fusion.POINTWISE).with_an_input
    assert matched(Descendant(dense(X, Y), through, 91), body)
    assert not matched(Descendant(dense(X, Y), through, 90), body)


UNARY = ops_where(lambda op: op.fusion is Fusion.POINTWISE)(wildcard())
DIAMOND = Dominator(dense(wildcard(), wildcard()), UNARY, wildcard() + wildcard())


@pytest.mark.parametrize(
    ("body", "fits"),
    [
        ("exp(tanh(%d)) + nn.relu(%d)", True),
        ("%e = exp(%d); %e + tanh(%e)", True),
        ("%d + exp(%d)", True),
        ("exp(%d) + %y", True),
        ("exp(%d) + tanh(nn.dense(%y, %x))", False),
        ("exp(%d) + tanh(%d * %d)", False),
        ("exp(%d) + tanh(%x)", False),
        ("exp(%x) + tanh(%x)", False),
        ("(exp(%d) + tanh(%d), %d,)", False),
        ("%e = exp(%d); (%e + tanh(%d), %e,)", False),
    ],
)
def test_a_dominator(body, fits):
    assert bool(matched(DIAMOND, "%d = nn.dense(%x, %y);" + body)) == fits


def test_a_dominator_follows_a_path_longer_than_the_stack():
    values = [ir.Var("", MATRIX) for _ in range(5000)]
    bindings = [ir.Binding(b, ir.Call("exp", (a,))) for a, b in itertools.pairwise(values)]
    bindings[0] = ir.Binding(values[1], ir.Call("tanh", (values[0],)))
    graph = BlockGraph(ir.Block(tuple(bindings), values[-1]), OPS)
    parent = tanh(wildcard())
    match = Dominator(parent, UNARY, UNARY).match(values[-1], graph)
    assert match[parent] is values[1]
    assert len(match.interior) == 4998


def rewritten(body, *rules, **options):
    return apply_rules(program(body), rules, **options)


def test_rules_apply_once_or_to_a_fixed_point():
    x = wildcard()
    two = ir.Constant(np.array(2, "float32"))
    doubling = Rule(x * 2, lambda rewriter, match: rewriter.call("add", match[x], match[x]))
    halving = Rule(x / 0.5, lambda rewriter, match: rewriter.call("multiply", match[x], two))
    assert structurally_equal(rewritten("%x / 0.5f", doubling, halving), program("%x * 2f"))
    repeated = rewritten("%x / 0.5f", doubling, halving, repeat=True)
    assert structurally_equal(repeated, program("%x + %x"))


def test_rules_that_never_settle_are_an_error():
    a, b = wildcard(), wildcard()
    swap = Rule(a + b, lambda rewriter, match: rewriter.call("add", match[b], match[a]))
    with pytest.raises(relay2py.RelayError, match="still change the program"):
        rewritten("%x + %y", swap, repeat=True)


def test_a_replacement_that_declines_gets_the_next_match():
    a = wildcard()
    keep_y = Rule(a + wildcard(), lambda _, match: match[a] if match[a].name == "y" else None)
    assert structurally_equal(rewritten("exp(%x + %y)", keep_y), program("exp(%y)"))


def test_a_rule_may_end_in_a_field_and_stays_in_its_block():
    whole = Rule(is_field(SPLIT.has_attr(indices_or_sections=1)), lambda _, match: match[X])
    assert structurally_equal(rewritten("split(%x, indices_or_sections=1).0", whole), program("%x"))
    cancel = Rule(is_op("negative")(-X), lambda _, match: match[X])
    body = "let %n = negative(%x); if (%c) { negative(%n) } else { INNER }"
    after = rewritten(body.replace("INNER", "negative(negative(%x))"), cancel)
    assert structurally_equal(after, program(body.replace("INNER", "%x")))
