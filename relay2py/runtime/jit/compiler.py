"""The one way from the runtime to the compiler. Only a miss in the cache takes it."""

from types import ModuleType


def compiler() -> ModuleType:
    from relay2py.kernels import compiler

    return compiler
