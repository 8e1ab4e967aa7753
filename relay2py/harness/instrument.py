"""Watching a generated module as it runs, by standing in for its wrappers."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import ModuleType
from typing import Any, NamedTuple, Self

from relay2py import runtime as rt
from relay2py.ir import RelayError
from relay2py.runtime.annotations import TensorSpec
from relay2py.runtime.marshal import to_tensor
from relay2py.runtime.origins import Operator


class KernelCall(NamedTuple):
    """One call of a kernel."""

    name: str  # Of its wrapper, such as `conv2d_add_relu`.
    registered: str  # Of its PackedFunc: `_lowered_op_<hash>`. Empty if an edit has replaced it.
    ordinal: int | None  # Which of the wrapper's call sites this is, if the source can be read.
    operators: list[Operator]  # Each with its `label`, `op` and `line`.
    args: tuple[Any, ...]  # Tensors and tuples of them, then the extents that are not static.


class Instrument:
    """Override what you need, and run the module inside `with instrument.attach(module):`.

    A tensor that you hold is never reused for another result. Do not write to one.
    """

    def before(self, call: KernelCall) -> None:
        """Called before each kernel."""

    def after(self, call: KernelCall, result: Any) -> Any:
        """Called after each kernel. Return arrays of the result's types to replace it, or None."""

    def kept(self, key: str, value: Any) -> None:
        """Called with each value that the module was compiled to keep."""

    @contextmanager
    def attach(self, module: ModuleType) -> Iterator[Self]:
        """Watch all threads' calls of `module`. Instruments nest: the last one is outermost."""
        program = rt.program_of(module)
        namespace, earlier = program.namespace, program.on_keep
        wrappers = {name: namespace[name] for name in program.origins.calls if name in namespace}

        def on_keep(key: str, value: Any) -> None:
            if earlier is not None:
                earlier(key, value)
            self.kept(key, value)

        for name, wrapper in wrappers.items():
            kernel = program.kernel_of.get(name)
            namespace[name] = _watched(
                self, program, name, kernel.spec.name if kernel else "", wrapper
            )
        program.on_keep = on_keep
        try:
            yield self
        finally:
            namespace.update(wrappers)
            program.on_keep = earlier


def _watched(
    instrument: Instrument, program: rt.Program, name: str, registered: str, wrapper: Any
) -> Callable[..., Any]:
    origins, namespace = program.origins, program.namespace

    def watched(*args: Any) -> Any:
        caller = sys._getframe(1)
        while caller.f_globals is not namespace and caller.f_back:  # Past outer instruments.
            caller = caller.f_back
        line = caller.f_lineno
        call = KernelCall(
            name, registered, origins.ordinal(name, line), origins.at(name, line), args
        )
        instrument.before(call)
        result = wrapper(*args)
        replacement = instrument.after(call, result)
        if replacement is None:
            return result
        return conformed(replacement, result, f"the new result of {name}")

    return watched


def conformed(value: Any, like: Any, name: str) -> Any:
    """`value` as tensors of the types of `like`, since later kernels rely on those."""
    if not isinstance(like, tuple):
        return to_tensor(value, TensorSpec(str(like.dtype), tuple(like.shape)), name)
    if not isinstance(value, tuple | list) or len(value) != len(like):
        raise RelayError(f"{name} must be a tuple of {len(like)} fields", code="argument")
    return tuple([conformed(field, old, name) for field, old in zip(value, like)])
