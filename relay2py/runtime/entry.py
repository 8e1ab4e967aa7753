"""The boundary between a caller and a generated function."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from relay2py.base.errors import RelayError, nearest
from relay2py.runtime import tensors, threads
from relay2py.runtime.annotations import Fn, TensorSpec, kinds_inside, split
from relay2py.runtime.marshal import convert, to_tensor
from relay2py.runtime.state import State
from relay2py.runtime.tensors import Tensor, copy


class Entry:
    """Checks and converts the arguments. The program's own calls go straight to `unchecked`."""

    # What an entry for a GPU does in its own way.
    _to_tensor: Callable[..., Tensor] = staticmethod(to_tensor)
    _copy: Callable[..., Tensor] = staticmethod(copy)

    def __init__(
        self,
        program: State,
        function: Callable[..., Any],
        names: Mapping[str, str] | None = None,
        specs: Sequence[Any] | None = None,
    ) -> None:
        functools.update_wrapper(self, function)
        self.program = program
        self.unchecked = function
        self._relay_names = names or {}
        self._given_specs = specs

    @functools.cached_property
    def specs(self) -> Sequence[Any]:
        """The annotation of each parameter, and then that of the result."""
        if self._given_specs is not None:
            return self._given_specs
        return list(inspect.get_annotations(inspect.unwrap(self.unchecked), eval_str=True).values())

    @functools.cached_property
    def _python_names(self) -> list[str]:
        count, code = len(self.specs) - 1, getattr(inspect.unwrap(self.unchecked), "__code__", None)
        if code is None or code.co_argcount != count:
            return [f"argument {position + 1}" for position in range(count)]
        return list(code.co_varnames[:count])

    @functools.cached_property
    def names(self) -> list[str]:
        """The parameters' names in Relay."""
        return [self._relay_names.get(name, name) for name in self._python_names]

    @functools.cached_property
    def _is_plain(self) -> bool:
        """Whether no argument can outlive the call inside a closure, a reference or data."""
        return kinds_inside(*self.specs) <= {TensorSpec, tuple}

    @functools.cached_property
    def _returns_functions(self) -> bool:
        return Fn in kinds_inside(self.specs[-1])

    def __call__(self, /, *args: Any, **named: Any) -> Any:
        program = self.program
        if named or len(args) != len(self.names):
            args = self._bind(args, named)
        borrowed: set[int] = set()

        def take(value: Any, spec: Any, name: str) -> Any:
            if callable(value) or split(spec)[0] is Fn:
                return self._take_function(value, spec, name)
            tensor = self._to_tensor(value, spec, name)
            if not self._is_plain:
                return self._copy(tensor)
            borrowed.add(tensor.data_ptr())
            return tensor

        def give(value: Any, spec: Any, name: str) -> Any:
            if callable(value):
                kind, parts = split(spec)
                return type(self)(program, value, specs=parts) if kind is Fn else value
            address = value.data_ptr()
            is_shared = address in borrowed or address in program.constants.addresses
            return self._copy(value) if is_shared else value

        values = [
            take(arg, spec, name) if type(spec) is TensorSpec else convert(arg, spec, name, take)
            for arg, spec, name in zip(args, self.specs, self.names)
        ]
        result, spec = self._run(values), self.specs[-1]
        if self._returns_functions:
            return convert(result, spec, "the result", give)
        return _give_all(result, spec, give)

    def _run(self, values: list[Any]) -> Any:
        program = self.program
        if not program.handles.is_warm:
            program.handles.warm_up()
        if not threads.is_open:
            threads.open_pool()
        if not tensors.knows_tvm:
            tensors.look_for_tvm()
        try:
            return self.unchecked(*values)
        except Exception as error:
            explained = program.explain(error)
            if explained is error:
                raise
        raise explained  # Outside the handler, so that it is not shown as a second fault.

    def _bind(self, args: tuple[Any, ...], named: dict[str, Any]) -> tuple[Any, ...]:
        title = f"{getattr(self.unchecked, '__name__', 'it')}({', '.join(self.names)})"
        positions = {
            name: i for names in (self._python_names, self.names) for i, name in enumerate(names)
        }
        values = dict(enumerate(args))
        for name, value in named.items():
            if name not in positions:
                message = f"{title} has no parameter {name}"
                raise RelayError(message, code="argument", hint=nearest(name, positions))
            if positions[name] in values:
                raise RelayError(f"{title} got {name} twice", code="argument")
            values[positions[name]] = value
        if len(values) != len(self.names) or len(args) > len(self.names):
            missing = [name for i, name in enumerate(self.names) if i not in values]
            message = f"{title} takes {len(self.names)} arguments, but got {len(values)}"
            if missing:
                message += f": missing {', '.join(missing[:8])}{', ...' * (len(missing) > 8)}"
            hint = "weights are bound by `params`, or --params" if len(missing) > 3 else ""
            raise RelayError(message, code="argument", hint=hint)
        return tuple(values[position] for position in range(len(self.names)))

    def _take_function(self, value: Any, spec: Any, name: str) -> Any:
        kind, parts = split(spec)
        if not callable(value) or kind not in (Fn, object):
            wanted = "a function" if kind is Fn else repr(spec)
            message = f"{name} must be {wanted}, but got a {type(value).__name__}"
            raise RelayError(message, code="argument")
        if (
            isinstance(value, Entry)
            and value.program is self.program
            and tuple(value.specs) == parts
        ):
            return value.unchecked

        def take(result: Any, spec: Any, name: str) -> Any:
            if callable(result) or split(spec)[0] is Fn:
                return self._take_function(result, spec, name)
            return self._copy(self._to_tensor(result, spec, name))

        result = parts[-1] if parts else object
        return lambda *args: convert(value(*args), result, f"the result of {name}", take)

    def __repr__(self) -> str:
        params = ", ".join(f"{name}: {spec!r}" for name, spec in zip(self.names, self.specs))
        return f"<relay2py function {getattr(self.unchecked, '__name__', '')}({params})>"


def _give_all(value: Any, spec: Any, give: Callable[[Any, Any, str], Any]) -> Any:
    """Apply `give` to the tensors in nested tuples."""
    if type(value) is tuple:
        return tuple([_give_all(field, object, give) for field in value])
    return give(value, spec, "the result") if hasattr(value, "data_ptr") else value
