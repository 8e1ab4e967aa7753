"""Functions of a program that are not written in Relay: Python functions and TVM's prim_funcs.

Each is a global whose body only calls itself. That has any type and gives passes nothing to do.
`Module.foreign` says what it stands for, and the emitter writes a call of that in its place.
"""

from __future__ import annotations

import importlib.util
import sys
import traceback
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from types import ModuleType
from typing import Any, Literal

from relay2py.ir.errors import RelayError
from relay2py.ir.nodes import Apply, Attrs, Binding, Block, Function, Global, Var
from relay2py.ir.origin import Origin, Source
from relay2py.ir.types import Type

MARK = "__relay2py_pyfunc__"


@dataclass(frozen=True)
class PyFunc:
    """What `pyfunc` notes on a function."""

    name: str = ""
    tensors: str = "numpy"
    result: Callable[..., Any] | None = None


@dataclass(frozen=True)
class Foreign:
    implementation: Any
    title: str  # What messages call it.
    home: tuple[str, str] | None = None  # Its Python module, and its dotted name there.
    attrs: Attrs = field(default_factory=dict)  # Passed to it as keywords.
    type_rule: Callable[..., Type] | None = None  # From the types of its arguments.
    opaque: bool = False  # A kernel from TVM's legalisation, and not the user's.


def pyfunc(
    name: Any = None,
    /,
    *,
    tensors: Literal["numpy", "torch"] = "numpy",
    result: Callable[..., Any] | None = None,
) -> Any:
    """Mark a function as the implementation of a global, an external function or an operator.

    `name` is by default the function's own, and `tensors` is what the function takes. `result` is
    an operator's type rule: from the types of the inputs, and the attributes, to a type.
    """
    if tensors not in ("numpy", "torch"):
        raise RelayError(f"tensors must be numpy or torch, not {tensors!r}", code="argument")

    def mark(function: Any) -> Any:
        wanted = name.removeprefix("@") if isinstance(name, str) else function.__name__
        setattr(function, MARK, PyFunc(wanted, tensors, result))
        return function

    return mark(name) if callable(name) else mark


def declaration(name: str, function: Function) -> Function:
    """The global `name`, with the signature of `function` and none of its body."""
    call = Binding(Var("", function.result), Apply(Global(name), function.params), function.origin)
    return replace(function, body=Block((call,), call.var))


def home_in(namespace: Mapping[str, Any], name: str, value: Any) -> tuple[str, str] | None:
    """Where another process imports `value` from, if it is the global `name` of a Python file."""
    if namespace.get(name) is not value or not namespace.get("__file__"):
        return None
    module = namespace["__name__"]
    return (Path(namespace["__file__"]).stem if module == "__main__" else module), name


def run_file(path: Path) -> ModuleType:
    """Run a user's Python file as the module that `import` would make of it."""
    spec = importlib.util.spec_from_file_location(path.stem, path)
    if not (path.is_file() and spec and spec.loader):
        raise RelayError(f"there is no Python file {path}", code="file")
    module, hidden = importlib.util.module_from_spec(spec), sys.modules.get(path.stem)
    folder = str(path.absolute().parent)
    # Only while it runs: TVMScript finds a class's text this way, and the file its neighbours.
    sys.modules[path.stem] = module
    sys.path.append(folder)
    try:
        spec.loader.exec_module(module)
    except RelayError:
        raise
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        lines = [frame.lineno for frame in frames if frame.filename == spec.origin]
        line = lines[-1] if lines else getattr(error, "lineno", None)
        origin = Origin(Source(str(path), path.read_text("utf-8", "replace")), line)
        message = f"running this file raised {type(error).__name__}: {error}"
        raise RelayError(message, origin, code="python") from error
    finally:
        sys.path.remove(folder)
        del sys.modules[path.stem]
        if hidden is not None:
            sys.modules[path.stem] = hidden
    return module
