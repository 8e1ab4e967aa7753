"""The rules of docs/architecture.md."""

import ast
import subprocess
import sys
from pathlib import Path

import pytest

import relay2py

PACKAGE = Path(relay2py.__file__).parent
LAYERS = [
    "base",
    "weights",
    "ir",
    "ops",
    "readers",
    "check",
    "kernels",
    "passes",
    "emit",
    "runtime",
    "driver",
]
SOURCES = sorted(str(path.relative_to(PACKAGE)) for path in PACKAGE.rglob("*.py"))


def imports(source):
    for node in ast.walk(ast.parse((PACKAGE / source).read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"{source} has a relative import"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def layer(name):
    return LAYERS.index(name) if name in LAYERS else len(LAYERS)


def test_each_package_imports_only_from_those_before_it():
    upward = [
        f"{source} imports {name}"
        for source in SOURCES
        for name in imports(source)
        if name.startswith("relay2py.")
        and layer(name.split(".")[1]) > layer(Path(source).parts[0].removesuffix(".py"))
    ]
    assert upward == []


def test_no_file_outgrows_one_job():
    assert [s for s in SOURCES if (PACKAGE / s).read_text().count("\n") > 500] == []


@pytest.mark.parametrize(
    ("statement", "absent"),
    [
        ("import relay2py, relay2py.weights; relay2py.parse('1')", ["tvm", "torch", "onnx"]),
        ("import relay2py.runtime", ["relay2py.ops", "relay2py.readers", "relay2py.check", "onnx"]),
    ],
)
def test_an_import_leaves_out_what_it_does_not_need(statement, absent):
    code = f"import sys; {statement}; print([name for name in {absent} if name in sys.modules])"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "[]\n"
