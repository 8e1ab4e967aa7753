"""Files that are not one program, and what to tell them."""

from __future__ import annotations

import struct

from relay2py.ir import RelayError
from relay2py.weights.files import LFS_POINTER, weights_format

_COMPILED = {
    b"\x7fELF": "a compiled library",
    b"\xcf\xfa\xed\xfe": "a compiled library",
    b"\xca\xfe\xba\xbe": "a compiled library",
    b"MZ\x90\x00": "a compiled library",
    b"MZx\x00": "a compiled library",
    b"!<arch>\n": "a compiled library",
    b"\x00asm": "compiled WebAssembly",
    b"BC\xc0\xde": "compiled LLVM bitcode",
    b"; ModuleID = ": "compiled LLVM code",
    b"// tvm target:": "C code that TVM compiled",
    struct.pack("<Q", 0xD225DE2F4214151D): "compiled bytecode for TVM's virtual machine",
    struct.pack("<Q", 0xD225DE2F4214151E): "compiled bytecode for TVM's virtual machine",
}


def compiled_error(what: str) -> RelayError:
    message = (
        f"this is {what}, from which the program cannot be recovered: the Relay source is needed"
    )
    hint = "save the module that was given to relay.build, with tvm.ir.save_json(mod)"
    return RelayError(message, code="compiled", hint=hint)


def weights_error(kind: str) -> RelayError:
    hint = "give the Relay program as the model, and this file with --params"
    return RelayError(f"this file holds weights ({kind}), not a program", code="format", hint=hint)


def pickle_error() -> RelayError:
    message = "this is a pickle, not a Relay program, and reading one can run any code"
    hint = "load it where you trust it; a Relay module can be saved with tvm.ir.save_json(mod)"
    return RelayError(message, code="format", hint=hint)


def refuse_by_start(head: bytes) -> None:
    """Raise if a file that starts like this is known to be no program."""
    for magic, what in _COMPILED.items():
        if head.startswith(magic):
            raise compiled_error(what)
    if head.startswith(LFS_POINTER):
        message = "this is a Git LFS pointer, not the model"
        raise RelayError(message, code="format", hint="run `git lfs pull`")
    kind = weights_format(head)
    if kind == "pickle":
        raise pickle_error()
    if kind and kind != "zip":  # A zip file may also be an archive with a program in it.
        raise weights_error(kind)


def choose_module(places: list[str], number: int | None) -> int:
    """The index of the module that `number` picks. `places` says where each one is."""
    if 1 <= (number or 0) <= len(places) or (number is None and len(places) == 1):
        return (number or 1) - 1
    listed = ", ".join(f"{n} ({place})" for n, place in enumerate(places[:50], 1))
    message = f"this file holds {len(places)} modules: {listed}; pick one with --module N"
    if len(places) == 1:
        message = f"there is no module {number}: this file holds one module"
    raise RelayError(message, code="several-modules")
