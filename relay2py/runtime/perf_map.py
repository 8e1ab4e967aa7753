"""Telling Linux's `perf` where each kernel is. It cannot find code that no file holds."""

from __future__ import annotations

import os
import struct

import tvm_ffi

from relay2py.base.errors import warn
from relay2py.runtime.spec import Compiled

ADDRESS = "address"  # Each object file has this function, which gives the address of its kernel.
_SECTION = struct.Struct("<IIQQQQI")  # Its name, kind, flags, address, offset, size and link.
_SYMBOL = struct.Struct("<IBBHQQ")  # Its name, kind, visibility, section, offset and size.
_SYMBOL_TABLE = 2


def note(compiled: Compiled, module: tvm_ffi.Module) -> None:
    """Only on request, through Python's own switch for `perf`."""
    if os.environ.get("PYTHONPERFSUPPORT", "0") == "0" or not compiled.code.startswith(b"\x7fELF"):
        return
    offset, size = _place_in_section(compiled.code, f"__tvm_ffi_{compiled.name}")
    start = module.get_function(ADDRESS)() - offset
    path = f"/tmp/perf-{os.getpid()}.map"  # Where `perf` looks, whatever TMPDIR is.
    try:
        flags = os.O_WRONLY | os.O_CREAT | os.O_APPEND | os.O_NOFOLLOW
        with open(os.open(path, flags, 0o600), "w") as file:
            file.write(f"{start:x} {size:x} {compiled.name}\n")
    except OSError as error:
        warn(f"cannot write {path}: {error.strerror}")


def _place_in_section(elf: bytes, symbol: str) -> tuple[int, int]:
    """A function's offset, and the size of its section, which also holds its parallel loops."""
    table, step, count = struct.unpack_from("<Q10xHH", elf, 40)
    sections = [_SECTION.unpack_from(elf, table + index * step) for index in range(count)]
    *_, start, size, link = next(each for each in sections if each[1] == _SYMBOL_TABLE)
    return next(
        (offset, sections[section][5])
        for name, _, _, section, offset, _ in _SYMBOL.iter_unpack(elf[start : start + size])
        if elf.startswith(f"{symbol}\0".encode(), sections[link][4] + name)
    )
