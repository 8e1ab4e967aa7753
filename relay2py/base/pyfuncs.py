"""Users' Python functions: marking them, and finding them again in their files."""

from __future__ import annotations

import importlib.util
import sys
import traceback
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any, Literal

from relay2py.base.errors import RelayError
from relay2py.base.places import Place, Source

MARK = "__relay2py_pyfunc__"


@dataclass(frozen=True)
class PyFunc:
    """What `pyfunc` notes on a function."""

    name: str = ""
    tensors: str = "numpy"
    result: Callable[..., Any] | None = None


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
        origin = Place(Source(str(path), path.read_text("utf-8", "replace")), line)
        message = f"running this file raised {type(error).__name__}: {error}"
        raise RelayError(message, origin, code="python") from error
    finally:
        sys.path.remove(folder)
        del sys.modules[path.stem]
        if hidden is not None:
            sys.modules[path.stem] = hidden
    return module


def members_of(script: Any) -> list[str]:
    """The names in a TVMScript module."""
    return [var.name_hint for var in script.get_global_vars()]
