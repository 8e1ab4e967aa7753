import numpy as np
import pytest
from support import compile_text

import relay2py
from relay2py import RelayError, RelayWarning

X = "%x: Tensor[(2, 3), float32]"


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("nn.rleu(%x)", ["unknown operator nn.rleu", "did you mean nn.relu?"]),
        ("acme.one(acme.two(%x))", ["acme.one", "acme.two"]),
        ("exp(%x, %x)", ["takes 1 inputs", "got 2"]),
        ("sum(%x, axes=[0])", ["no attribute axes", "did you mean axis?"]),
        ('nn.softmax(%x, axis="last")', ["axis must be an integer", "'last'"]),
        ("add(%x, transpose(%x))", ["(2, 3) and (3, 2) do not broadcast"]),
        ("exp((%x, %x))", ["must be a tensor"]),
        ("if (%x) { 1 } else { 2 }", ["condition must be bool", "Tensor[(2, 3), float32]"]),
        ("if (True) { 1 } else { 2f }", ["must be int32, but it is float32"]),
        ("(%x, %x).2", ["has no field 2"]),
        ("%x(1)", ["not a function"]),
        ("@mian(%x)", ["unknown function @mian", "did you mean @main?"]),
        ("Cons(1, Cons(2f, Nil))", ["argument 2 of Cons must be List[int32]"]),
        ("let %f = fn (%y) { exp(%y) }; %x", ["cannot infer", "annotate %y"]),
        ("let %f = fn (%g) { %g(%g) }; %x", ["must be"]),
        ("let %y: Lst[int32] = Nil; %x", ["unknown type Lst"]),
    ],
)
def test_a_bad_program_is_refused_with_its_line(body, words):
    with pytest.raises(RelayError) as caught:
        compile_text(f"def @main({X}) {{\n{body}\n}}")
    assert caught.value.line == 2
    assert [word for word in words if word not in str(caught.value)] == []


def test_the_caret_stands_under_the_argument_at_fault():
    with pytest.raises(RelayError) as caught:
        compile_text(
            f"def @main({X}, %bias: Tensor[(2), float32]) {{\n  nn.bias_add(%x, %bias)\n}}"
        )
    _, source, caret = str(caught.value).splitlines()[:3]
    assert caret.index("^^^^^ this is Tensor[(2), float32]") == source.index("%bias")


def test_a_type_comment_that_disagrees_is_a_warning():
    with pytest.warns(RelayWarning, match=r"says Tensor\[\(3, 2\)"):
        compile_text(f"def @main({X}) {{ exp(%x) /* ty=Tensor[(3, 2), float32] */ }}")


@pytest.mark.parametrize("level", [0, 2])
@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("add(%a, %b)", ["add: ", "do not broadcast", "n = 3", "n1 = 2"]),
        ("divide(%a, subtract(%a, %a))", ["divide: ", "zero"]),
        ('take(%b, %a, axis=0, mode="fast")', ["take: ", "range"]),
        ("let %c: Tensor[(2), int32] = %a; %c", ["is used as Tensor[(2), int32]"]),
        ("match? (Cons(%a, Nil)) { Nil => 0 }", ["no clause"]),
    ],
)
def test_a_fault_at_run_time_names_its_line(body, words, level):
    signature = "def @main(%a: Tensor[(?), int32], %b: Tensor[(?), int32])"
    text = f"{signature} {{\nlet %a = negative(negative(%a));\nlet %r = ({body});\n(%r, %a)\n}}"
    with pytest.raises(RelayError) as caught:
        compile_text(text, level=level).main(np.array([1, 2, 3], "int32"), np.ones(2, "int32"))
    assert caught.value.line == 3
    assert [word for word in words if word not in str(caught.value)] == []


def test_a_bare_literal_beside_int64_is_int64_only_in_old_text():
    body = "def @main(%x: int64) { add(1, %x) }"
    assert compile_text(f"v0.0.4\n{body}").main(2**40).numpy() == 2**40 + 1
    with pytest.raises(RelayError, match="int32 and int64"):
        compile_text(f'#[version = "0.0.5"]\n{body}')


def test_an_absent_constant_of_unknown_extent_is_not_guessed():
    text = "def @main() { exp(meta[relay.Constant][0] /* ty=Tensor[(9, ?), float32] */) }"
    with pytest.raises(RelayError, match=r"no shape to fill: meta\[relay.Constant\]\[0\]"):
        relay2py.compile(relay2py.parse(text), missing_constants="random")
