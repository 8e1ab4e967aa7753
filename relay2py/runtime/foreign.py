"""Calling what a generated module imports: pyfuncs, and the members of a TVMScript module."""

from __future__ import annotations

import importlib
import inspect
from collections.abc import Callable, Mapping
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import tvm

from relay2py.base.errors import RelayError
from relay2py.base.pyfuncs import MARK, PyFunc, run_file
from relay2py.kernels import target
from relay2py.runtime.buffers import Tensor, empty
from relay2py.runtime.entry import Entry
from relay2py.runtime.marshal import convert, to_tensor
from relay2py.runtime.specs import split
from relay2py.runtime.tensors import as_numpy, copy, ints

if TYPE_CHECKING:
    from relay2py.runtime.program import Program

ALIGNMENT = 64  # What TVM's own kernels assume of a tensor, and do not check.


class Importer:
    """`given` has what a live module need not import. A member of a TVMScript module is a pair
    of that module and a name."""

    def __init__(self, program: Program, given: Mapping[tuple[str, str], Any]) -> None:
        self.program, self.given = program, given
        self._modules: dict[str, Any] = {}
        self._instances: dict[int, _Instance] = {}

    def load(self, module: str, name: str) -> Callable[..., Any]:
        found = (
            self.given[module, name] if (module, name) in self.given else self._find(module, name)
        )
        if not isinstance(found, tuple):
            tensors = getattr(found, MARK, PyFunc()).tensors
            return _PythonFunction(self.program, name, found, tensors)
        owner, member = found
        if member not in getattr(owner, "pyfunc_methods", ()):
            members: Any = getattr(owner, "ir_module", owner)
            return _PrimFunction(self.program, name, members[member])
        instance = self._instances.setdefault(id(owner), _Instance(self.program, owner))
        return _PythonFunction(self.program, name, getattr(instance, member), "torch")

    def _find(self, module: str, name: str) -> Any:
        if module not in self._modules:
            self._modules[module] = self._import(module, name)
        outer, _, member = name.partition(".")
        found: Any = getattr(self._modules[module], outer, None)
        if found is None or (member and member not in _members(found)):
            message = f"this module calls {name} from {module}, which has no such function"
            raise RelayError(message, code="pyfunc", hint="convert the model again")
        return (found, member) if member else found

    def _import(self, module: str, name: str) -> Any:
        beside = Path(self.program.namespace.get("__file__", "")).parent / f"{module}.py"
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


def _members(owner: Any) -> list[str]:
    return [var.name_hint for var in owner.get_global_vars()]


def _read_only(tensor: Tensor, *_: Any) -> np.ndarray:
    array = as_numpy(tensor)
    array.flags.writeable = False
    return array


def _torch_copy(tensor: Tensor, *_: Any) -> Any:
    """PyTorch has no read-only tensors, and the value may be a weight or have other readers."""
    from relay2py.runtime.torch_tensors import to_torch

    return to_torch(copy(tensor))


def _own_copy(value: Any, spec: Any, name: str) -> Tensor:
    """The function may keep its result, and write to it on its next call."""
    return copy(to_tensor(value.detach() if hasattr(value, "detach") else value, spec, name))


class _PythonFunction:
    def __init__(self, program: Program, name: str, function: Any, tensors: str) -> None:
        self.program, self.name, self.function = program, name, function
        self.wrap = _torch_copy if tensors == "torch" else _read_only

    def __call__(self, *args: Any, returns: Any, line: int | None = None, attrs: Any = None) -> Any:
        result = self.function(*convert(args, object, "", self._lend), **(attrs or {}))
        try:
            return convert(result, returns, f"the result of the pyfunc {self.name}", _own_copy)
        except RelayError as error:
            located = self.program.error(error.message, line)
            located.hint = error.hint
            raise located from None

    def _lend(self, value: Any, *_: Any) -> Any:
        if not callable(value):
            return self.wrap(value)
        return _through(lambda *args: value(*convert(args, object, "", _own_copy)), self._lend)


def _through(function: Callable[..., Any], wrap: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *args, **named: convert(function(*args, **named), object, "the result", wrap)


class _PrimFunction:
    """Takes its inputs, and then the shape of each result that is not static."""

    def __init__(self, program: Program, name: str, function: Any) -> None:
        self.program, self.name, self.function = program, name, function

    @cached_property
    def kernel(self) -> Any:
        cpu = target.resolve(self.program.target)
        target.require_runnable(cpu)
        named = self.function.with_attr("global_symbol", "kernel")
        return tvm.tirx.build(named, cpu.target)["kernel"]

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
    if isinstance(param.ty, tvm.ir.PrimType):
        return as_numpy(tensor).item()
    return copy(tensor) if tensor.data_ptr() % ALIGNMENT else tensor


class _Instance:
    """The `self` of an `@I.pyfunc` method.

    Its functions are those of the generated module. The rest, such as `call_tir`, is TVM's own
    `BasePyModule`, which compiles the whole module again and so is made only if it is used.
    """

    def __init__(self, program: Program, factory: Any) -> None:
        self._program, self._factory = program, factory

    @cached_property
    def _tvm_module(self) -> Any:
        return self._factory(tvm.cpu(), target.resolve(self._program.target).target)

    def __getattr__(self, name: str) -> Any:
        if name in self._factory.pyfunc_methods:
            method = getattr(self._factory.original_class, name)
            return partial(method, self) if _takes_self(method) else method
        ours = self._program.namespace.get(name)
        if isinstance(ours, Entry) and isinstance(self._member(name), tvm.relax.Function):
            return _through(ours, _torch_copy)
        return getattr(self._tvm_module, name)

    def _member(self, name: str) -> Any:
        return self._factory.ir_module[name] if name in _members(self._factory) else None


def _takes_self(method: Callable[..., Any]) -> bool:
    return list(inspect.signature(method).parameters)[:1] == ["self"]
