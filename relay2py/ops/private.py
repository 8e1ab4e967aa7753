"""Every call of the compiler's that TVM does not document. Check each when TVM is upgraded."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from relay2py.ops.lazy import te, tvm


def extern_op(name: str, inputs: Sequence[Any], ins: list, outs: list, body: Any) -> Any:
    """`te.extern`, for a body that was written over its buffers beforehand."""
    return te._ffi_api.ExternOp(name, "", None, list(inputs), ins, outs, body)


def build_llvm(module: Any, target: Any) -> Any:
    """Code generation alone, with none of TVM's passes."""
    return tvm.get_global_func("target.build.llvm")(module, target)


def read_llvm(path: str) -> Any:
    """An LLVM module from a file of its assembly language, whatever the file's name."""
    return tvm.get_global_func("ffi.Module.load_from_file.ll")(path, "ll")


def tune_context(*fields: Any) -> Any:
    """MetaSchedule's `TuneContext`, without what its Python constructor does besides."""
    from tvm.s_tir.meta_schedule import _ffi_api

    context = _ffi_api.TuneContext(*fields)
    _ffi_api.TuneContextInitialize(context)
    return context


@contextmanager
def emitted_bindings(builder: Any) -> Iterator[list[Any]]:
    """When the block ends, the list holds what a Relax `BlockBuilder` emitted inside it."""
    bindings: list[Any] = []
    builder._begin_binding_block()
    try:
        yield bindings
    finally:
        bindings.extend(builder._end_block().bindings)
