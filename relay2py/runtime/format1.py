"""Modules of format 1, whose functions expect Python's recursion limit to be raised for them."""

from __future__ import annotations
import __future__

import ast
import linecache
from collections.abc import Callable
from types import CodeType, FunctionType

from relay2py.runtime.recursion import recursive

_DECORATOR = "__recursive__"


def with_deep_recursion(function: FunctionType) -> Callable[..., object]:
    """A global as format 2 has it: marked `recursive`, like each function that it defines."""
    code = function.__code__
    if any(isinstance(constant, CodeType) for constant in code.co_consts):
        function.__globals__[_DECORATOR] = recursive
        function.__code__ = _with_marked_closures(code, function.__globals__)
    return recursive(function)


def _with_marked_closures(code: CodeType, namespace: dict[str, object]) -> CodeType:
    """Closures call each other directly, so they are compiled again, with the same lines."""
    linecache.checkcache(code.co_filename)
    text = "".join(linecache.getlines(code.co_filename, namespace))
    for outer in ast.parse(text).body:
        if isinstance(outer, ast.FunctionDef) and outer.name == code.co_name:
            for inner in ast.walk(outer):
                if isinstance(inner, ast.FunctionDef) and inner is not outer:
                    name = ast.Name(_DECORATOR, ast.Load())
                    inner.decorator_list.append(ast.copy_location(name, inner))
            flags = __future__.annotations.compiler_flag
            made = compile(ast.Module([outer], []), code.co_filename, "exec", flags)
            return next(c for c in made.co_consts if getattr(c, "co_name", "") == code.co_name)
    return code  # There is no text, and so its closures keep to Python's own limit.
