"""The CPU that this process runs on. It is asked for its features, since its name can mislead."""

from __future__ import annotations

import ctypes
import platform
import sys
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from relay2py.base.errors import RelayError
from relay2py.runtime import core
from relay2py.runtime.cpu import L1_BYTES, L2_BYTES, Cpu, architecture
from relay2py.runtime.features import ARM_BITS, EAX, ECX, UNUSED, X86_BITS, X86_STATE

_FIRST_CORE = Path("/sys/devices/system/cpu/cpu0")
_OSXSAVE = 27
_BEYOND_APPLE_M1 = ("sve", "sve2", "sve-bitperm", "i8mm", "bf16", "sme")


@dataclass(frozen=True)
class Host:
    architecture: str
    features: tuple[str, ...]
    signature: str  # Tells models apart that have the same features, and are tuned for apart.
    l1_bytes: int
    l2_bytes: int


@cache
def host() -> Host:
    machine = architecture(platform.machine())
    if machine == "x86_64":
        cpuid = core.function("cpuid")
        features, signature = x86_features(cpuid, core.function("xcr0")), hex(cpuid(1, 0, EAX))
    else:
        features, signature = _arm_features(), _read(_FIRST_CORE / "regs/identification/midr_el1")
    sizes = cache_sizes(_FIRST_CORE / "cache")
    l1_bytes, l2_bytes = sizes.get(1, L1_BYTES), sizes.get(2, L2_BYTES)
    return Host(machine, tuple(sorted(features)), signature, l1_bytes, l2_bytes)


def x86_features(cpuid: Callable[[int, int, int], int], xcr0: Callable[[], int]) -> set[str]:
    saved = xcr0() if cpuid(1, 0, ECX) >> _OSXSAVE & 1 else 0

    def is_saved(name: str) -> bool:
        needed = next((bits for starts, bits in X86_STATE.items() if name.startswith(starts)), 0)
        return saved & needed == needed

    found = set()
    for (leaf, subleaf, register), bits in X86_BITS.items():
        # Beyond the last leaf of its range, or the last subleaf, a CPU answers something else.
        if leaf <= cpuid(leaf & 0x8000_0000, 0, EAX) and subleaf <= cpuid(leaf, 0, EAX):
            value = cpuid(leaf, subleaf, register)
            found |= {name for name, bit in bits.items() if value >> bit & 1 and is_saved(name)}
    return found


def _arm_features() -> set[str]:
    if sys.platform != "linux":
        return {name for bits in ARM_BITS.values() for name in bits} - set(_BEYOND_APPLE_M1)
    entry = ctypes.CFUNCTYPE(ctypes.c_ulong, ctypes.c_ulong)(("getauxval", ctypes.CDLL(None)))
    return {n for key, bits in ARM_BITS.items() for n, bit in bits.items() if entry(key) >> bit & 1}


def _read(path: Path) -> str:
    with suppress(OSError):
        return path.read_text().strip()
    return ""


def cache_sizes(folder: Path) -> dict[int, int]:
    """The bytes of each level of data cache, as Linux lists them for one core."""
    sizes = {}
    for index in folder.glob("index*"):
        level, kilobytes = _read(index / "level"), _read(index / "size").removesuffix("K")
        is_known = level.isdecimal() and kilobytes.isdecimal() and int(kilobytes) > 0
        if is_known and _read(index / "type") != "Instruction":
            sizes[int(level)] = int(kilobytes) << 10
    return sizes


def lacking(cpu: Cpu) -> list[str]:
    """What keeps this machine from running kernels for `cpu`."""
    if cpu.architecture != host().architecture:
        return [cpu.architecture]
    return [name for name in cpu.features if name not in host().features and name not in UNUSED]


def runnable(cpus: Iterable[Cpu]) -> list[Cpu]:
    """Those whose kernels this machine can run, the best first."""
    return sorted([cpu for cpu in cpus if not lacking(cpu)], key=lambda cpu: cpu.rank, reverse=True)


def require_runnable(cpu: Cpu, hint: str = "") -> None:
    """Refuse code that would end this process with an illegal instruction."""
    if missing := lacking(cpu):
        is_foreign = cpu.architecture != host().architecture
        reason = f"is no {cpu.triple}" if is_foreign else f"lacks {', '.join(missing)}"
        message = f"cannot run kernels for {cpu.model}: this CPU {reason}"
        raise RelayError(message, code="target", hint=hint)
