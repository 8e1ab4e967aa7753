"""The Python that a wheel carries: the runtime, the module, and the functions that it calls."""

from __future__ import annotations

import ast
import re
import sys
from collections.abc import Iterator
from functools import cache
from importlib import metadata, resources
from importlib.resources.abc import Traversable

from relay2py.base.errors import RelayError
from relay2py.base.places import Place, Source
from relay2py.base.version import VERSION

HOME = "_relay2py"  # In the wheel's package: its own copy of the runtime.
_CARRIED = ("base", "weights", "runtime")
_LEFT_OUT = ("jit", "__pycache__")
_NAMES = ("RelayError", "RelayWarning", "pyfunc", "runtime")
_ALWAYS_THERE = ("numpy", "tvm_ffi", "tvm_ffi_orcjit")
_ROOT = f'''"""The runtime of relay2py {VERSION}, and the kernels that were compiled for it."""

from relay2py.base.errors import RelayError, RelayWarning
from relay2py.base.pyfuncs import pyfunc

__all__ = ["RelayError", "RelayWarning", "pyfunc"]
'''


def relocated(text: str, package: str) -> bytes:
    """Python whose imports of relay2py take the wheel's copy."""
    lines = text.split("\n")
    imports = [n for n in ast.walk(ast.parse(text)) if isinstance(n, ast.Import | ast.ImportFrom)]
    for index in {node.lineno - 1 for node in imports}:
        line = re.sub(r"\bfrom relay2py\b", f"from {package}.{HOME}", lines[index])
        line = re.sub(r"\bimport relay2py as\b", f"import {package}.{HOME} as", line)
        lines[index] = re.sub(r"\bimport relay2py\b", f"import {package}.{HOME} as relay2py", line)
    return "\n".join(lines).encode()


def runtime_files(package: str, *, for_gpu: bool) -> dict[str, bytes]:
    root = resources.files("relay2py")
    texts = {name: text for part in _CARRIED for name, text in _python_in(root / part, part)}
    texts = {name: text for name, text in texts.items() if for_gpu or "/cuda/" not in name}
    texts["__init__.py"] = _ROOT
    return {f"{HOME}/{name}": relocated(text, package) for name, text in texts.items()}


def _python_in(folder: Traversable, path: str) -> Iterator[tuple[str, str]]:
    for entry in folder.iterdir():
        if entry.name.endswith(".py"):
            yield f"{path}/{entry.name}", entry.read_text("utf-8")
        elif entry.is_dir() and entry.name not in _LEFT_OUT:
            yield from _python_in(entry, f"{path}/{entry.name}")


def requirements_of(source: Source) -> set[str]:
    """The distributions that a user's Python imports. What a wheel cannot have is refused."""
    needed = set()
    for node in _imported_nodes(ast.parse(source.text)):
        for name in _names_used(node):
            top, _, inner = name.partition(".")
            if top == "relay2py" and inner.partition(".")[0] in ("", *_NAMES):
                if isinstance(node, ast.Import) and (inner or len(node.names) > 1):
                    raise _refusal(source, node, name, "write `from relay2py import ...`")
            elif top in ("relay2py", "tvm"):
                raise _refusal(source, node, name, "a wheel has no compiler")
            elif top not in sys.stdlib_module_names and top not in _ALWAYS_THERE:
                if top not in _distributions():
                    raise _refusal(source, node, name, "that is no package that pip has installed")
                needed.add(min(_distributions()[top]))
    return needed


def _imported_nodes(tree: ast.Module) -> Iterator[ast.AST]:
    """All but what runs only as a script."""
    for statement in tree.body:
        is_guard = isinstance(statement, ast.If) and "__name__ == '__main__'" in ast.unparse(
            statement.test
        )
        if not is_guard:
            yield from ast.walk(statement)


def _names_used(node: ast.AST) -> list[str]:
    match node:
        case ast.Import(aliases):
            return [alias.name for alias in aliases]
        case ast.ImportFrom(module, aliases, level):
            return [f"{'.' * level}{module or ''}.{alias.name}" for alias in aliases]
        case ast.Attribute(ast.Name("relay2py"), attribute):
            return [f"relay2py.{attribute}"]
    return []


@cache
def _distributions() -> dict[str, list[str]]:
    return dict(metadata.packages_distributions())


def _refusal(source: Source, node: ast.AST, name: str, reason: str) -> RelayError:
    place = Place(source, getattr(node, "lineno", None))
    return RelayError(f"cannot export code that uses {name}: {reason}", place, code="export")
