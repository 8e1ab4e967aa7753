"""Names, spans and file names from the input stay text."""

import ast
import json

import numpy as np
import pytest

import relay2py

TEXTS = [
    '"""\nraise SystemExit\n"""',
    "x\rraise SystemExit",
    "');raise SystemExit#\\",
    "../../outside",
    "\u2028\x00\udc80\u00e9",
    "__class__",
]


@pytest.mark.parametrize("text", TEXTS, ids=range(len(TEXTS)))
def test_no_name_becomes_code_or_a_path(text, tmp_path):
    name, weight = json.dumps(text), json.dumps(text + "w")
    span = text.replace("\n", " ").replace("\r", " ").replace("\0", "")
    program = f"""
        def @{name}(%x: Tensor[(?), int32]) {{ negative(%x) /* span={span}:0:0 */ }}
        def @main(%{name}: Tensor[(?), int32], %{weight}: Tensor[(20), int32]) {{
          let %{name} = add(@{name}(%{name}), %{weight});
          %{name}
        }}"""
    module = relay2py.parse(program, name=text)
    out = relay2py.convert(
        module, tmp_path / "a" / "b" / "m.py", {text + "w": np.ones(20, "int32")}
    )

    source = out.read_text(encoding="ascii")
    assert "SystemExit" not in [getattr(node, "id", "") for node in ast.walk(ast.parse(source))]
    assert all(out.parent in path.parents for path in tmp_path.rglob("*") if path.is_file())
    namespace = {"__file__": str(out)}
    exec(source, namespace)
    assert namespace["main"](**{text: np.full(20, 5, "int32")}).numpy().tolist() == [-4] * 20
