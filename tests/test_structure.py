"""The rules of docs/architecture.md."""

import ast
import subprocess
import sys
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

import relay2py

PACKAGE = Path(relay2py.__file__).parent
EXAMPLE = Path(__file__).parents[1] / "examples" / "tiny_cnn.relay"
# Lowest first. Of those that users drive, only `cli` may import another.
LAYERS = ["base", "weights", "runtime", "ir", "ops", "typed", "readers", "check", "passes"]
LAYERS += ["kernels", "emit", "driver", "harness"]
DRIVEN = ["relay", "shipping", "debug", "tune", "torch"]
THE_WAY_UP = "relay2py.runtime.jit.compiler imports relay2py.kernels.compiler"
SOURCES = sorted(str(path.relative_to(PACKAGE)) for path in PACKAGE.rglob("*.py"))
MODULES = {
    f"relay2py/{source[:-3]}".removesuffix("/__init__").replace("/", "."): source
    for source in SOURCES
}


def imports(module):
    """Those of our own that it names: anywhere, also in a function or only for a type checker."""
    for node in ast.walk(ast.parse((PACKAGE / MODULES[module]).read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names if alias.name in MODULES)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"{module} has a relative import"
            for name in [f"{node.module}.{alias.name}" for alias in node.names]:
                yield from [found for found in (name, node.module) if found in MODULES][:1]


def may_import(importer, imported):
    ours, theirs = (f"{name}.".split(".")[1] for name in (importer, imported))
    if ours == theirs or ours not in (*LAYERS, *DRIVEN):
        return True
    return theirs in LAYERS[: LAYERS.index(ours) if ours in LAYERS else None]


def test_each_package_imports_only_from_those_before_it():
    pairs = [(module, name) for module in MODULES for name in imports(module)]
    upward = [f"{module} imports {name}" for module, name in pairs if not may_import(module, name)]
    assert upward == [THE_WAY_UP]


def test_no_imports_form_a_cycle():
    graph = {
        module: [name for name in imports(module) if f"{module} imports {name}" != THE_WAY_UP]
        for module in MODULES
    }
    assert len(list(TopologicalSorter(graph).static_order())) == len(MODULES)


def test_no_file_outgrows_one_job():
    assert [s for s in SOURCES if (PACKAGE / s).read_text().count("\n") > 500] == []


@pytest.mark.parametrize(
    ("statement", "absent"),
    [
        ("import relay2py, relay2py.weights; relay2py.parse('1')", ["tvm", "torch", "onnx"]),
        (f"import relay2py; relay2py.compile({str(EXAMPLE)!r})", ["tvm"]),
        ("import relay2py.runtime", ["relay2py.ir", "relay2py.kernels", "tvm", "onnx"]),
    ],
)
def test_an_import_leaves_out_what_it_does_not_need(statement, absent):
    code = f"import sys; {statement}; print([name for name in {absent} if name in sys.modules])"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "[]\n"
