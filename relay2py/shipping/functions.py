"""What a module calls that is not Relay, as files that a wheel can import without TVM.

A pyfunc comes with its whole file. Of a TVMScript module, a prim_func is compiled, and a pyfunc
method is taken out of its class with the imports that it uses.
"""

from __future__ import annotations

import ast
import builtins
import inspect
from collections.abc import Mapping
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any

from relay2py.base.errors import RelayError
from relay2py.base.places import Source
from relay2py.base.pyfuncs import MARK, PyFunc
from relay2py.emit.names import Namespace
from relay2py.kernels.compiler import scalar_params
from relay2py.runtime.manifest import read_text
from relay2py.shipping.sources import HOME, relocated, requirements_of


class Functions:
    """`found` has each implementation, by the module and the name that it is imported as."""

    def __init__(self, found: Mapping[tuple[str, str], Any]) -> None:
        self.prim_funcs: dict[str, Any] = {}
        self.requirements: set[str] = set()
        self._names = Namespace()
        self._stems: dict[str, str] = {}  # Of each file in the wheel, by its text.
        self._rows = [f"    {key!r}: {self._add(key[1], f)}," for key, f in found.items()]

    def files(self, package: str) -> dict[str, bytes]:
        if not self._rows:
            return {}
        table = [
            '"""The functions that the module imports, by the names that it knows them by."""\n',
            *[f"from relay2py.functions import {stem}" for stem in self._stems.values()],
            "from relay2py.runtime.shipped import Precompiled\n",
            "TABLE = {",
            *self._rows,
            "}\n",
        ]
        texts = {"__init__": "\n".join(table), **{stem: t for t, stem in self._stems.items()}}
        return {f"{HOME}/functions/{stem}.py": relocated(t, package) for stem, t in texts.items()}

    def _add(self, name: str, implementation: Any) -> str:
        """Gives the expression for it in the table."""
        if not isinstance(implementation, tuple):
            return self._add_pyfunc(name, implementation)
        owner, member = implementation
        if member in getattr(owner, "pyfunc_methods", ()):
            self.requirements.add("torch")
            source = _without_class(name, getattr(owner.original_class, member))
            return f"{self._carry(source, member)}.{member}"
        members: Any = getattr(owner, "ir_module", owner)
        self.prim_funcs[name] = function = members[member]
        return f"Precompiled({name!r}, {scalar_params(function)!r})"

    def _add_pyfunc(self, name: str, function: Any) -> str:
        namespace = getattr(inspect.unwrap(function), "__globals__", {})
        own = getattr(function, "__name__", "")
        path = Path(namespace.get("__file__", ""))
        if namespace.get(own) is not function or not path.is_file():
            raise _refusal(name, "it is not defined at the top level of a Python file")
        if getattr(function, MARK, PyFunc()).tensors == "torch":
            self.requirements.add("torch")
        return f"{self._carry(Source(str(path), read_text(path)), path.stem)}.{own}"

    def _carry(self, source: Source, wanted: str) -> str:
        if source.text not in self._stems:
            self.requirements |= requirements_of(source)
            self._stems[source.text] = self._names.new(wanted)
        return self._stems[source.text]


def _without_class(name: str, method: FunctionType) -> Source:
    code = method.__code__
    tree = ast.parse(read_text(Path(code.co_filename)))
    definitions = [n for n in ast.walk(tree) if isinstance(n, ast.FunctionDef)]
    later = [n for n in definitions if n.name == code.co_name and n.lineno >= code.co_firstlineno]
    definition = min(later, key=lambda node: node.lineno)
    definition.decorator_list, definition.returns = [], None
    definition.args.args = [ast.arg(p.arg) for p in definition.args.args if p.arg != "self"]
    used = {node.id for node in ast.walk(definition) if isinstance(node, ast.Name)}
    if "self" in used:
        raise _refusal(name, "it uses `self`, which is TVM's own module")
    imports = ["import relay2py"]
    for word in sorted(used - {*code.co_varnames, *code.co_cellvars}):
        if isinstance(value := method.__globals__.get(word), ModuleType):
            imports.append(f"import {value.__name__} as {word}")
        elif word in code.co_freevars or (word in method.__globals__ and word not in dir(builtins)):
            raise _refusal(name, f"it uses {word}, from a file that needs TVM")
    function = f'@relay2py.pyfunc(tensors="torch")\n{ast.unparse(definition)}\n'
    return Source(name, "\n".join(imports) + "\n\n\n" + function)


def _refusal(name: str, reason: str) -> RelayError:
    return RelayError(f"cannot export the pyfunc {name}: {reason}", code="export")
