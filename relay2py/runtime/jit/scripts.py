"""Calling the members of a TVMScript module. Whoever has one has imported TVM."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

from relay2py.base.pyfuncs import members_of
from relay2py.runtime import host, registry
from relay2py.runtime.annotations import split
from relay2py.runtime.callbacks import PythonFunction, through, torch_copy
from relay2py.runtime.entry import Entry
from relay2py.runtime.jit import targets
from relay2py.runtime.jit.compiler import compiler
from relay2py.runtime.state import State
from relay2py.runtime.tensors import Tensor, as_numpy, copy, empty, ints

ALIGNMENT = 64  # What TVM's own kernels assume of a tensor, and do not check.


class Scripts:
    """The TVMScript modules that one generated module calls into."""

    def __init__(self, program: State) -> None:
        self._program = program
        self._instances: dict[int, Instance] = {}

    def member(self, owner: Any, member: str, name: str) -> Callable[..., Any]:
        if member not in getattr(owner, "pyfunc_methods", ()):
            return PrimFunction(self._program, name, getattr(owner, "ir_module", owner)[member])
        instance = self._instances.setdefault(id(owner), Instance(self._program, owner))
        return PythonFunction(self._program, name, getattr(instance, member), "torch")


class PrimFunction:
    """Takes its inputs, and then the shape of each result that is not static."""

    def __init__(self, program: State, name: str, function: Any) -> None:
        self.program, self.name, self.function = program, name, function

    @cached_property
    def kernel(self) -> Any:
        host.require_runnable(cpu := targets.resolve(self.program.settings.mode.target))
        return registry.load(compiler().compile_prim_func(self.function, cpu)).callable()

    def __call__(self, *args: Tensor, returns: Any, line: int | None = None) -> Any:
        kind, parts = split(returns)
        specs = parts if kind is tuple else (returns,)
        count = len(args) - sum(None in spec.shape for spec in specs)
        shapes = iter(args[count:])
        outputs = [
            empty(tuple(ints(next(shapes))) if None in spec.shape else spec.shape, spec.dtype)
            for spec in specs
        ]
        inputs = map(_kernel_argument, args[:count], self.function.params)
        try:
            self.kernel(*inputs, *outputs)
        except (RuntimeError, TypeError, ValueError) as error:
            raise self.program.error(f"{self.name}: {error}", line) from error
        return tuple(outputs) if kind is tuple else outputs[0]


def _kernel_argument(tensor: Tensor, param: Any) -> Any:
    if compiler().is_scalar(param):
        return as_numpy(tensor).item()
    return copy(tensor) if tensor.data_ptr() % ALIGNMENT else tensor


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
