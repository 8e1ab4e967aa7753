"""Faults in Relay text: each is a RelayError that says what is wrong and where."""

import random
import re
import warnings

import numpy as np
import pytest

from relay2py import ir
from relay2py.ir import limits
from relay2py.ir.literals import metadata_section
from relay2py.readers.text import parse_text

# `§` marks where the caret must stand.
FAULTS = [
    ("def @main(%x) {\n  add(%x §%x)\n}", "expected `,` or `)`, found `%x`"),
    ("def @main(%x) {\n  abs(add(%x, %x) §}", "expected `,` or `)`, found `}`"),
    ("def @main(%x) {\n  %0 = abs(%x)§\n  %0\n}", "expected `;` after the value of %0"),
    ("def @main(%x) {\n  %0 = §;\n  %0\n}", "expected an expression, found `;`"),
    ("def @main(%x) {\n  %0 = abs(%x);§\n\n", "found the end of the program"),
    ("def @main(%x) {\n  let §y = %x; %x\n}", "a variable starts with %"),
    ("def @main(%x §int32) { %x }", "`:` between %x and its type"),
    ("def @main(%x) { %x }\n§}", "found `}`"),
    ("def @main(%x) { abs(§$x) }", "found `$`"),
    ("def @main(%x) { abs(§\x00) }", "found `'\\x00'`"),
    ("def @main(%x) { %x §/* }", "a comment that is never closed"),
    ('def @main(%x) { cast(%x, dtype=§"int8) }', "a string that is never closed"),
    ("def @main(%x) { cast(%x, dtype=§int8) }", "write a string in quotes"),
    ("def @main(%x) {§\\n  %x\\n}", "repr()"),
    ("def @main(%x) { sum(%x, axis=0, §axis=1) }", "axis is given twice"),
    ("def @main(%x) { if (%x) { 1 } §}", "expected `else`"),
    ("def @main(%x, §%x) { %x }", "two parameters are named %x"),
    ("def @main() { %0 = 1; §%0 = 2; %0 }", "%0 is defined twice"),
    ("def @main(%weight) { §%wieght }", "did you mean %weight?"),
    ("def @main() { abs(§%3) }", "%3 is not defined"),
    ("def @main() { let %a = §%a; %a }", "%a is not defined"),
    ("def @main() { let %a = §%b; let %b = 1; %a }", "%b is not defined"),
    ("def @main(%c) {\nif (%c) { let %t = 1; %t }\nelse { §%t } }", "on line 2 is not in scope"),
    ("def @f(%x) { %x }\ndef @main() { §%x }", "%x is not defined"),
    ("def @main() { %0 = abs(%1); %1 = §exp(%0); %1 }", "in terms of itself"),
    ("def @main() { %0 = §%0; %0 }", "%0 is defined in terms of itself"),
    ("def @main(%t: (int8, int8), %t.1: int8) { §%t.1 }", "or a field of the tuple %t"),
    ("def @main(%x: Tensor[(2)§]) { %x }", "a data type after the shape"),
    ("def @main(%x: Tensor[(2), §int4]) { %x }", "int4 is not supported"),
    ("def @main(%x: §float32x4) { %x }", "float32x4 is not supported"),
    ("def @main() { meta[relay.Constant][0] /* ty=Tensor[(2), §int4] */ }", "int4"),
    ("def @main(%x: §flaot32) { %x }", "did you mean float32?"),
    ("def @main(%x: Tensor[(§-1, 2), int8]) { %x }", "cannot be negative"),
    ("def @main(%x: Tensor[(§n), int8]) { %x }", "expected a dimension"),
    ("def @main(%x: §Tensor[(99999, 99999, 99999), int8]) { %x }", "too large"),
    ("def @main() { §300u8 }", "300 does not fit in uint8"),
    ("def @main() { §1i4 }", "int4"),
    ("def @main() { §12abc }", "not a number"),
    ("def @main() { §" + "9" * 5000 + " }", "not a number"),
    ("def @main() { §meta[relay.Var][0] }", "expected an expression"),
    ("def @main(%r) { §ref_write(%r) }", "takes 2 arguments"),
    ("type A { X }\ntype B { §X }", "already a constructor of A"),
    ("§", "empty"),
    ("\n§Nothing to see here.\n", "found no Relay program"),
]


@pytest.mark.parametrize(("marked", "expected"), FAULTS, ids=[m for _, m in FAULTS])
def test_fault(marked, expected):
    before = marked[: marked.index("§")].split("\n")
    with pytest.raises(ir.RelayError) as caught:
        parse_text(marked.replace("§", ""), "case.relay")
    assert expected in str(caught.value)
    assert str(caught.value).startswith(f"case.relay:{len(before)}:{len(before[-1]) + 1}: error")


@pytest.mark.parametrize(
    "text",
    [
        "fn () { " + "(" * 20_000,
        "fn () { " + "-" * 20_000,
        "fn () { " + "let %a = " * 20_000,
        "fn (%c) { " + "if (%c) { 1 } else " * 11_000,
        "fn (%x: " + "(" * 200,
        "fn (%x: " + "fn () -> " * 200,
        "fn () { f(a=" + "[" * 200,
        "fn () { match (1) { " + "Some(" * 200,
    ],
    ids=lambda text: text[:24],
)
def test_nesting_is_limited(text):
    with pytest.raises(ir.RelayError, match="nesting is too deep"):
        parse_text(text)


def test_size_is_limited(monkeypatch):
    monkeypatch.setattr(limits, "MAX_TEXT_BYTES", 10)
    with pytest.raises(ir.RelayError, match="too large"):
        parse_text("def @main() { 1 }")


def test_polynomials_are_limited():
    shape = "*".join(["(a + b + c + d)"] * 50)
    with pytest.raises(ir.RelayError, match="too large"):
        parse_text(f"fn [a: dim, b: dim, c: dim, d: dim](%x: Tensor[({shape}), int8]) {{ %x }}")


SEEDS = [
    """[12:00] compiling
#[version = "0.0.5"]
type Box[A] { Full(A, fn (A) -> ref(A)), Empty, }
def @get[A](%b: Box[A], %d: A) -> A {
  match? (%b) { Full(%a, _) => { %a }, (%p, Empty) => %d, }
}
def @main(%in.1:0: Tensor[(2, ?), float32] /* ty=Tensor[(2, ?), float32] span=a:0:0 */, k=[1]) {
  %0 = nn.pad(%in.1:0, pad_value=1.5f, pad_width=[[0, 1], [1i64, 0]]);
  %1 = split(%0, indices_or_sections=[meta[runtime.BoxInt][0]]) /* ty=(Tensor[(1), int8], ()) */;
  let %f = fn (%n: int32) { if (%n <= 0) { -inff } else { %f(%n - 1) } };
  let %r = ref(%1.0);
  ref_write(%r, meta[relay.Constant][0] /* ty=Tensor[(2), int8] */);
  @get(Empty, image.resize(%2, size=[2, 2], method="bilinear", align_corners=False));
  %2 = nn.conv2d_transpose(%0, %0, channels=2, kernel_layout="OIHW") /* ty=Tensor[(1), int8] */;
  (%2, vision.non_max_suppression(%0, %0, iou_threshold=0.5f), qnn.dequantize(%0, 0.5f, 0))
}
done""",
    "v0.0.4\nfree_var %x: int32\n%0 = add(%x, meta[relay.Constant][0]);\n(%0,)\n"
    + metadata_section({0: np.arange(3)}),
    'fn [n: dim](%"a b": Tensor[(n, 2*n + 1), bool], Primitive=1) { tile(%"a b", reps=[-n, 1]) }',
]


@pytest.mark.parametrize("seed", range(len(SEEDS)))
def test_mutations_give_a_module_or_a_relay_error(seed):
    rng = random.Random(seed)
    words = re.findall(r"\w+|\W", "".join(SEEDS)) + ["\r", "\0", "²", "9" * 30, "None", "1e999"]
    outcomes = set()
    for _ in range(700):
        tokens = re.findall(r"\w+|\W", SEEDS[seed])
        for _ in range(rng.randint(1, 3)):
            place = rng.randrange(len(tokens) + 1)
            span = slice(place, place + rng.choice([0, 1, 1, 1, 3, 40]))
            tokens[span] = rng.choices(words, k=rng.randint(0, 2))
        try:
            with warnings.catch_warnings(action="ignore", category=ir.RelayWarning):
                outcomes.add(type(parse_text("".join(tokens))))
        except ir.RelayError as error:
            assert str(error)
            outcomes.add(ir.RelayError)
    assert outcomes == {ir.Module, ir.RelayError}
