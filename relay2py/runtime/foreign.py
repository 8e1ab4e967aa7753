"""Finding what a generated module imports: pyfuncs, and the members of a TVMScript module."""

from __future__ import annotations

import importlib
from collections.abc import Callable, Mapping
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from relay2py.base.errors import RelayError
from relay2py.base.pyfuncs import MARK, PyFunc, members_of, run_file
from relay2py.runtime import shipped, supply
from relay2py.runtime.callbacks import PrimFunction, PythonFunction
from relay2py.runtime.state import State


class Finder:
    """Looks for a module on Python's path, and then in `folder`."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._modules: dict[str, Any] = {}

    def find(self, module: str, name: str) -> Any:
        if module not in self._modules:
            self._modules[module] = self._import(module, name)
        outer, _, member = name.partition(".")
        found: Any = getattr(self._modules[module], outer, None)
        if found is None or (member and member not in members_of(found)):
            message = f"this module calls {name} from {module}, which has no such function"
            raise RelayError(message, code="pyfunc", hint="convert the model again")
        return (found, member) if member else found

    def _import(self, module: str, name: str) -> Any:
        beside = self._folder / f"{module}.py"
        try:
            return importlib.import_module(module)
        except ModuleNotFoundError as error:
            if not f"{module}.".startswith(f"{error.name}."):
                raise  # The file is there, and lacks something that it imports.
        if beside.is_file():
            return run_file(beside)
        message = f"this module calls {name} from {module}, which cannot be imported"
        hint = f"put {module}.py beside the module, or its folder on PYTHONPATH"
        raise RelayError(message, code="pyfunc", hint=hint)


class Importer:
    """`given` has what a live module need not import. A member of a TVMScript module is a pair
    of that module and a name."""

    def __init__(self, program: State, given: Mapping[tuple[str, str], Any]) -> None:
        self.program = program
        self.given = shipped.functions() if shipped.is_present() else given
        self._finder = Finder(Path(program.path).parent)

    def load(self, module: str, name: str) -> Callable[..., Any]:
        key = module, name
        found = self.given[key] if key in self.given else self._finder.find(module, name)
        if isinstance(found, shipped.Precompiled):
            fetch = partial(shipped.code, supply.shipped_variant(), found.key)
            return PrimFunction(self.program, name, fetch, found.scalars)
        if not isinstance(found, tuple):
            tensors = getattr(found, MARK, PyFunc()).tensors
            return PythonFunction(self.program, name, found, tensors)
        return self._scripts.member(*found, name)

    @cached_property
    def _scripts(self) -> Any:
        from relay2py.runtime.jit.scripts import Scripts  # An exported wheel has no `jit`.

        return Scripts(self.program)
