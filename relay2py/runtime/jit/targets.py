"""From a target's name to its CPU. LLVM knows what a name means, and the cache remembers it."""

from __future__ import annotations

import os

from relay2py.runtime import host
from relay2py.runtime.cpu import Cpu
from relay2py.runtime.jit import cache
from relay2py.runtime.jit.compiler import compiler

HOST_NAMES = ("", "llvm", "cpu", "host", "native")
DESCRIBED = ".cpu"
OFFERED = ".target"


def chosen(name: str = "") -> str:
    """The module's own target, or else the environment's; empty for this machine."""
    name = name or os.environ.get("RELAY2PY_CPU", "")
    return "" if name in HOST_NAMES else name


def key_of(name: str) -> str:
    return cache.key_of(name or host.host()) + DESCRIBED


def remembered(name: str) -> Cpu | None:
    data = cache.read(key_of(name))
    return Cpu.from_bytes(data) if data else None


def resolve(name: str = "") -> Cpu:
    """`name` is "", an LLVM CPU such as "haswell", or one with its triple after an "@"."""
    name = chosen(name)
    if (cpu := remembered(name)) is None:
        cpu = compiler().describe_named(name) if name else compiler().describe_host(host.host())
        cache.write(key_of(name), cpu.to_bytes())
    return cpu


def _offer_prefix() -> str:
    """Offers are found by listing, and this tells ours from those of other releases."""
    return cache.key_of()[:16]


def offer(cpu: Cpu) -> str:
    """Let any machine that can run the cache's kernels for `cpu` use them. Gives the key."""
    cache.write(key := _offer_prefix() + cache.key_of(cpu)[:16] + OFFERED, cpu.to_bytes())
    return key


def offered() -> list[Cpu]:
    """Those that this machine can run, the best first."""
    paths = cache.folder().glob(f"{_offer_prefix()}*{OFFERED}")
    entries = filter(None, (cache.read(path.name) for path in paths))
    return host.runnable(map(Cpu.from_bytes, entries))
