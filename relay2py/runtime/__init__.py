"""All that a generated module imports. Stored modules depend on every name here."""

from math import inf, nan

from relay2py.base.version import FORMAT_VERSION
from relay2py.runtime.buffers import empty
from relay2py.runtime.program import Program, program_of
from relay2py.runtime.specs import (
    Fn,
    bf16,
    boolean,
    f16,
    f32,
    f64,
    i8,
    i16,
    i32,
    i64,
    u8,
    u16,
    u32,
    u64,
)
from relay2py.runtime.tensors import broadcast, divide, ints, tensor, truth, view
from relay2py.runtime.values import Data, Ref

__all__ = [
    "FORMAT_VERSION",
    "Data",
    "Fn",
    "Program",
    "Ref",
    "bf16",
    "boolean",
    "broadcast",
    "divide",
    "empty",
    "f16",
    "f32",
    "f64",
    "i8",
    "i16",
    "i32",
    "i64",
    "inf",
    "ints",
    "nan",
    "program_of",
    "tensor",
    "truth",
    "u8",
    "u16",
    "u32",
    "u64",
    "view",
]
