"""Put Python functions in the place of globals, external functions and unknown operators.

    %0 = acme.scale(%x, by=2) /* ty=Tensor[(4), float32] */

becomes `%0 = @acme.scale(%x)`, where that global is a declaration that `Module.foreign` explains.
Each call of an operator gets a global of its own, as its attributes and its types are its own.
"""

from __future__ import annotations

import inspect
import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any

from relay2py import ir
from relay2py.base.depth import deep_recursion
from relay2py.base.pyfuncs import MARK, PyFunc, home_in, run_file
from relay2py.ir import walk
from relay2py.ir.foreign import Foreign, declaration
from relay2py.ir.types import leaves
from relay2py.ops import OPS
from relay2py.passes.regions import lift_regions, region_name


def link_pyfuncs(module: ir.Module, pyfuncs: Any) -> ir.Module:
    """Runs before type checking; `drop_replaced_bodies` finishes the work after it."""
    given = _collect(pyfuncs)
    if not given:
        return module
    with deep_recursion():
        linker = _Linker(lift_regions(module), given)
        linked = linker.link()
    if unused := [name for name in given if name not in linker.used]:
        hint = ir.nearest(unused[0], linker.candidates)
        ir.warn(f"the program has no use for the pyfunc {', '.join(unused)}", hint=hint)
    return linked


def drop_replaced_bodies(module: ir.Module) -> ir.Module:
    """A function with no declared result keeps its Relay body until that has given it a type."""
    for name, foreign in module.foreign.items():
        function = module.functions[name]
        if any(type_ == ir.UNKNOWN for _, type_ in leaves(function.result)):
            raise _untyped(foreign.title, function.origin)
    declared = {name: declaration(name, module.functions[name]) for name in module.foreign}
    return replace(module, functions={**module.functions, **declared}) if declared else module


def _collect(pyfuncs: Any) -> dict[str, Any]:
    """The functions by their names in Relay."""
    if isinstance(pyfuncs, str | os.PathLike):
        pyfuncs = run_file(Path(pyfuncs))
    if isinstance(pyfuncs, ModuleType):
        marked = [f for f in vars(pyfuncs).values() if isinstance(_mark(f), PyFunc)]
        if not marked:
            message = f"{pyfuncs.__name__} has no function that is marked @relay2py.pyfunc"
            raise ir.RelayError(message, code="pyfunc")
        pyfuncs = marked
    if callable(pyfuncs):
        return {getattr(_mark(pyfuncs), "name", "") or pyfuncs.__name__: pyfuncs}
    if isinstance(pyfuncs, Mapping) and all(map(callable, pyfuncs.values())):
        return {name.removeprefix("@"): function for name, function in pyfuncs.items()}
    if isinstance(pyfuncs, Mapping) or not isinstance(pyfuncs, Iterable):
        message = f"pyfuncs must be functions, files or modules, not {pyfuncs!r:.60}"
        raise ir.RelayError(message, code="argument")
    found: dict[str, Any] = {}
    for item in pyfuncs:
        for name, function in _collect(item).items():
            if found.setdefault(name, function) is not function:
                raise ir.RelayError(f"two pyfuncs implement {name}", code="pyfunc")
    return found


def _mark(function: Any) -> Any:
    return inspect.getattr_static(function, MARK, None)


def _untyped(name: str, origin: ir.Origin) -> ir.RelayError:
    message = f"the result type of {name} is not known, as its call has no `ty=` comment"
    hint = f'give it a type rule: @relay2py.pyfunc("{name}", result=lambda data, **attrs: data)'
    return ir.RelayError(message, origin, code="pyfunc", hint=hint)


class _Linker:
    def __init__(self, module: ir.Module, given: Mapping[str, Any]) -> None:
        self.module, self.given = module, given
        self.functions, self.foreign = dict(module.functions), dict(module.foreign)
        self.used: set[str] = set()
        self.candidates = set(module.functions)

    def link(self) -> ir.Module:
        for name, function in self.module.functions.items():
            found = [known for known in (name, region_name(function)) if known in self.given]
            if found:
                self.foreign[name] = self.implement(found[0], len(function.params), {}, function)
            if found and function.result != ir.UNKNOWN:
                self.functions[name] = declaration(name, function)
            else:
                self.functions[name] = replace(function, body=self.block(function.body))
        return replace(self.module, functions=self.functions, foreign=self.foreign)

    def implement(self, name: str, count: int, attrs: ir.Attrs, site: ir.Function) -> Foreign:
        function = self.given[name]
        self.used.add(name)
        try:
            inspect.signature(function).bind(*range(count), **attrs)
        except TypeError as error:
            keywords = f" and the attributes {', '.join(attrs)}" * bool(attrs)
            message = f"the pyfunc for {name} must take {count} inputs{keywords}: {error}"
            raise ir.RelayError(message, site.origin, code="pyfunc") from None
        except ValueError:
            pass  # Some built-in functions have no signature to check.
        namespace = getattr(inspect.unwrap(function), "__globals__", {})
        home = home_in(namespace, getattr(function, "__name__", ""), function)
        return Foreign(function, name, home, attrs)

    def block(self, block: ir.Block) -> ir.Block:
        bindings = []
        for binding in block.bindings:
            value, name = walk.map_blocks(binding.value, self.block), self.missing(binding.value)
            self.candidates.add(name)
            if name in self.given:
                value = self.call(name, binding, is_result=binding.var is block.result)
            bindings.append(ir.Binding(binding.var, value, binding.origin))
        return ir.Block(tuple(bindings), block.result)

    def missing(self, value: ir.Value) -> str:
        """The operator or global that a step calls, if nothing else implements it."""
        match value:
            case ir.Call(op) if op not in OPS or OPS[op].refusal:
                return op
            case ir.Apply(ir.Global(name)) if name not in self.module.functions:
                return name
        return ""

    def call(self, name: str, binding: ir.Binding, *, is_result: bool) -> ir.Apply:
        call: Any = binding.value
        attrs, origin = dict(getattr(call, "attrs", {})), binding.origin
        rule = getattr(_mark(self.given[name]), "result", None)
        result = ir.UNKNOWN if rule else origin.noted_type or binding.var.type
        if result == ir.UNKNOWN and not (rule or is_result):
            raise _untyped(name, origin)
        own, count = name, 1
        while own in self.functions:
            own, count = f"{name}_{count}", count + 1
        params = tuple(ir.Var(f"input{position}") for position in range(len(call.args)))
        site = ir.Function(params, ir.Block((), ir.Tuple(())), result, origin=origin.step())
        self.functions[own] = declaration(own, site)
        typing = rule and partial(_apply_rule, name, rule, attrs, origin)
        self.foreign[own] = replace(
            self.implement(name, len(params), attrs, site), type_rule=typing
        )
        return ir.Apply(ir.Global(own, origin=origin), call.args)


def _apply_rule(
    name: str, rule: Callable[..., Any], attrs: ir.Attrs, origin: ir.Origin, *types: ir.Type
) -> ir.Type:
    try:
        return _as_type(rule(*types, **attrs))
    except Exception as error:
        message = f"the type rule of {name} raised {type(error).__name__}: {error}"
        note = f"given {', '.join(map(str, types))}"
        raise ir.RelayError(message, origin, code="pyfunc", note=note) from error


def _as_type(value: Any) -> ir.Type:
    """A rule gives a type, a pair of a shape and a dtype, or a tuple of those."""
    match value:
        case ir.TupleType(fields):
            return _as_type(fields)
        case ir.TensorType(shape, str(dtype)) | [[*shape], str(dtype)] if dtype in ir.DTYPES:
            extents = [ir.ANY if n is None or isinstance(n, ir.Sym) else int(n) for n in shape]
            return ir.TensorType(tuple(extents), dtype)
        case [*fields]:
            return ir.TupleType(tuple([_as_type(field) for field in fields]))
    raise TypeError(f"{value!r:.60} is not a type")
