"""How a register tile multiplies and adds: floats, or integers summed exactly in 32 bits.

Both operands are made of 32-bit words. On x86 a word holds two neighbouring int16 elements of the
reduction, which one instruction multiplies and adds. `Arithmetic.word` builds words of any kind.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from tvm import tirx

from relay2py.ops import kit
from relay2py.ops.kit import Expr, Extent
from relay2py.runtime.cpu import Cpu

_FITS_INT16 = ("int8", "uint8", "int16")
_PMADDWD = {4: "sse2.pmadd.wd", 8: "avx2.pmadd.wd", 16: "avx512.pmaddw.d.512"}


@dataclass(frozen=True)
class Arithmetic:
    dtype: str  # Of words and of totals.
    paired: bool = False
    vnni: bool = False

    @property
    def temporaries(self) -> int:
        """The registers that a product needs on its way to the total."""
        return int(self.dtype == "int32" and not self.vnni)

    def words(self, depth: Extent) -> Extent:
        """How many words hold `depth` elements."""
        return kit.ceil_div(depth, 2) if self.paired else depth

    def word(self, element: Callable[[Expr], Expr], position: Expr, depth: Extent) -> Expr:
        """A word of the `depth` elements that `element(k)` gives."""
        if not self.paired:
            return kit.scalar(element(position)).astype(self.dtype)
        second = position * 2 + 1
        even = isinstance(depth, int) and depth % 2 == 0
        low = kit.scalar(element(position * 2)).astype("int32")
        high = kit.scalar(element(second if even else kit.minimum(second, depth - 1)))
        high = high.astype("int32")
        if not even:
            high = tirx.Select(second < depth, high, kit.const(0, "int32"))
        return (low & 0xFFFF) | (high << 16)

    def add(self, total: Expr, left: Expr, right: Expr) -> Expr:
        """`total + left * right`, on vectors of words."""
        if not self.paired:
            return tirx.Add(tirx.Mul(left, right), total)
        dtype = kit.dtype_of(total)
        lanes = int(dtype.partition("x")[2])
        halves = [tirx.reinterpret(f"int16x{2 * lanes}", words) for words in (left, right)]
        if self.vnni:
            name = f"llvm.x86.avx512.vpdpwssd.{32 * lanes}"
            return tirx.call_llvm_pure_intrin(dtype, name, total, *halves)
        return total + tirx.call_llvm_pure_intrin(dtype, f"llvm.x86.{_PMADDWD[lanes]}", *halves)


FLOAT32 = Arithmetic("float32")


def arithmetic_for(cpu: Cpu, left: str, right: str, result: str) -> Arithmetic | None:
    """The arithmetic for operands and a result of these dtypes, if tiles have one."""
    if result == "float32":
        return FLOAT32 if {left, right} <= {"float32", "float16"} else None
    if result != "int32" or not {left, right} <= {*_FITS_INT16, "uint16", "int32"}:
        return None
    has_pairs = cpu.is_x86 and cpu.has({4: "sse2", 8: "avx2", 16: "avx512bw"}[cpu.lanes])
    if has_pairs and {left, right} <= set(_FITS_INT16):
        return Arithmetic("int32", paired=True, vnni=cpu.has("avx512vnni") or cpu.has("avxvnni"))
    return Arithmetic("int32")
