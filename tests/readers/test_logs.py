"""Modules among the other lines of a log."""

import numpy as np
import pytest

from relay2py import ir
from relay2py.ir.literals import metadata_section
from relay2py.ir.structure import structurally_equal
from relay2py.readers.text import parse_text

HEADER = '#[version = "0.0.5"]\n'
TYPES = "type Box {\n  Full(int32),\n}\n\n"
HELPER = "def @helper(%y: int32) {\n  abs(%y)\n}\n\n"
MAIN = "def @main(%x: int32) {\n  %0 = @helper(%x) /* ty=int32 */;\n  Full(%0)\n}\n"
MODULE = TYPES + HELPER + MAIN
BARE = "fn (%x: int32) -> int32 {\n  %0 = abs(%x);\n  negative(%0)\n}\n"
NOISE = (
    "[10:41:07] /src/relay/ir/transform.cc:133: it's 50% done (unbalanced {\n"
    'Traceback: fn(x=1) "open /* quote\n'
    '{"type": "def", "time": [1, 2]}\n'
    "  %3 = load i32, ptr %2\n"
    "def main(A: T.Buffer((4,), 'float32')):\n"
)


def prefixed(text, prefix):
    return "".join(prefix.format(n) + line for n, line in enumerate(text.splitlines(True), 8))


SAVED = {
    "noise": lambda text: NOISE + text + NOISE,
    "label": lambda text: "INFO:root:The module is: " + text + "(Total: 552 characters)\n",
    "printed list": lambda text: f"[{text}\n, {{}}]\n",
    "printed with weights": lambda text: text.rstrip() + " {'w': array([1])}\n{'b': 2}\n",
    "windows": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "old mac": lambda text: text.replace("\n", "\r"),
    "blank lines": lambda text: text.replace("\n", "\n\n"),
    "indented": lambda text: prefixed(text, "\t  "),
    "one line": lambda text: text.replace("\n", " "),
    "markdown": lambda text: f"Here is my model:\n```\n{text}```\nWhy is it slow?",
    "times": lambda text: prefixed(NOISE + text, "[2023-01-05 10:41:{:02}] "),
    "quoted": lambda text: prefixed(text, "> "),
    "numbered": lambda text: prefixed(text, "{:4}\t"),
    "colours": lambda text: text.replace("%x", "\x1b[1;32m%x\x1b[0m"),
}


@pytest.mark.parametrize("text", [MODULE, HEADER + MODULE, BARE], ids=["plain", "header", "bare"])
@pytest.mark.parametrize("way", SAVED)
def test_a_module_is_found(text, way):
    assert structurally_equal(parse_text(SAVED[way](text)), parse_text(text))


def test_an_expression_is_found():
    text = "free_var %x: int32;\n%0 = abs(%x);\nnegative(%0) /* ty=int32 */\n"
    found = parse_text(NOISE + text + NOISE).functions["main"]
    assert [binding.value.op for binding in found.body.bindings] == ["abs", "negative"]


def test_lines_are_those_of_the_log():
    with pytest.raises(ir.RelayError) as caught:
        parse_text(NOISE + BARE.replace("abs(%x)", "abs(%x"))
    assert caught.value.line == 7


def test_other_lines_may_stand_between_definitions():
    text = TYPES + NOISE + HELPER + NOISE + MAIN
    assert structurally_equal(parse_text(text), parse_text(MODULE))


@pytest.mark.parametrize("between", ["", NOISE])
@pytest.mark.parametrize("first", [MODULE, HEADER + MODULE, BARE], ids=["plain", "header", "bare"])
def test_several_modules(first, between):
    second = first.replace("abs", "sign")
    text = first + between + second
    line = (first + between).count("\n") + 1
    with pytest.raises(ir.RelayError) as caught:
        parse_text(text)
    assert f"2 modules, at lines 1, {line}" in caught.value.message
    assert "--module N" in caught.value.message
    assert structurally_equal(parse_text(text, module=1), parse_text(first))
    assert structurally_equal(parse_text(text, module=2), parse_text(second))


def test_a_new_function_goes_with_the_module_that_it_adjoins():
    text = "def @main() {\n  1\n}\nafter the pass:\n" + HELPER + "def @main() {\n  @helper(1)\n}\n"
    assert list(parse_text(text, module=1).functions) == ["main"]
    assert list(parse_text(text, module=2).functions) == ["helper", "main"]


@pytest.mark.parametrize("number", [0, -1, 3])
def test_no_such_module(number):
    with pytest.raises(ir.RelayError, match=f"no module {number}.* 2 modules"):
        parse_text(BARE + BARE, module=number)


def test_each_module_has_its_own_metadata():
    program = "def @main() {\n  abs(meta[relay.Constant][0])\n}\n"
    text = program + NOISE + program + metadata_section({0: np.ones(2)}) + "\n" + NOISE
    first, second = [parse_text(text, module=n).functions["main"].body for n in (1, 2)]
    assert isinstance(first.bindings[0].value.args[0], ir.Absent)
    assert second.bindings[0].value.args[0].data.tolist() == [1, 1]


DAMAGED = {
    "tail cut": MODULE[: MODULE.index("  Full(%0)")],
    "head cut": MAIN[MAIN.index("  %0") :],
    "only the last lines": MAIN[MAIN.index("  Full") :] + HELPER,
    "line inside": MODULE.replace("  Full(%0)", "[10:41] warning: slow\n  Full(%0)"),
    "keyword spoiled": MODULE.replace("def @helper", "df @helper"),
    "last keyword spoiled": MAIN + HELPER.replace("def", "de"),
    "closed early": MODULE.replace("  Full(%0)", "  %0 }\n  Full(%0)"),
}


@pytest.mark.parametrize("damage", DAMAGED)
def test_damage_is_an_error(damage):
    with pytest.raises(ir.RelayError) as caught:
        parse_text("starting\n" + DAMAGED[damage] + "finished\n")
    assert caught.value.code in ("syntax", "unbound")


def test_a_damaged_module_is_counted_and_spoils_no_other():
    text = HEADER + DAMAGED["tail cut"] + "killed\n" + HEADER + MODULE
    with pytest.raises(ir.RelayError, match="2 modules"):
        parse_text(text)
    with pytest.raises(ir.RelayError, match="expected"):
        parse_text(text, module=1)
    assert structurally_equal(parse_text(text, module=2), parse_text(MODULE))
