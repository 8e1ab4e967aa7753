"""Calling the members of a TVMScript module. Whoever has one has imported TVM."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

from relay2py.base.pyfuncs import members_of
from relay2py.runtime import host
from relay2py.runtime.callbacks import PrimFunction, PythonFunction, through, torch_copy
from relay2py.runtime.entry import Entry
from relay2py.runtime.jit import targets
from relay2py.runtime.jit.compiler import compiler
from relay2py.runtime.spec import Compiled
from relay2py.runtime.state import State


class Scripts:
    """The TVMScript modules that one generated module calls into."""

    def __init__(self, program: State) -> None:
        self._program = program
        self._instances: dict[int, Instance] = {}

    def member(self, owner: Any, member: str, name: str) -> Callable[..., Any]:
        if member not in getattr(owner, "pyfunc_methods", ()):
            function = getattr(owner, "ir_module", owner)[member]
            scalars = compiler().scalar_params(function)
            return PrimFunction(self._program, name, partial(self._compile, function), scalars)
        instance = self._instances.setdefault(id(owner), Instance(self._program, owner))
        return PythonFunction(self._program, name, getattr(instance, member), "torch")

    def _compile(self, function: Any) -> Compiled:
        host.require_runnable(cpu := targets.resolve(self._program.settings.mode.target))
        return compiler().compile_prim_func(function, cpu)


class Instance:
    """The `self` of an `@I.pyfunc` method.

    Its functions are those of the generated module. The rest, such as `call_tir`, is TVM's own
    `BasePyModule`, which compiles the whole module again and so is made only if it is used.
    """

    def __init__(self, program: State, factory: Any) -> None:
        self._program, self._factory = program, factory

    @cached_property
    def _tvm_module(self) -> Any:
        return compiler().instantiate(
            self._factory, targets.resolve(self._program.settings.mode.target)
        )

    def __getattr__(self, name: str) -> Any:
        if name in self._factory.pyfunc_methods:
            method = getattr(self._factory.original_class, name)
            return partial(method, self) if _takes_self(method) else method
        ours = self._program.namespace.get(name)
        if isinstance(ours, Entry) and compiler().is_relax_function(self._member(name)):
            return through(ours, torch_copy)
        return getattr(self._tvm_module, name)

    def _member(self, name: str) -> Any:
        return self._factory.ir_module[name] if name in members_of(self._factory) else None


def _takes_self(method: Callable[..., Any]) -> bool:
    return list(inspect.signature(method).parameters)[:1] == ["self"]
