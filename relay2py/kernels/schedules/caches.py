"""Choices that follow from the sizes of a CPU's caches.

The real sizes set the defaults. What the sizes assumed of a named target would give stays on offer
too, since a tuning record that was made with those may pick it.
"""

from __future__ import annotations

from relay2py.kernels.site import Site
from relay2py.runtime.cpu import L1_BYTES, L2_BYTES, Cpu


def l2_sizes(cpu: Cpu) -> list[int]:
    """The sizes to offer options for, the real one first."""
    return list(dict.fromkeys([cpu.l2_bytes, L2_BYTES]))


# A larger cache is no reason to prefetch less: it still holds the other operands too, and what a
# kernel is about to touch has usually left it.


def prefetch_beyond_l1(site: Site, name: str, size: int) -> bool:
    """Whether to prefetch `size` bytes: by default, if they do not fit in L1."""
    return size > min(site.cpu.l1_bytes, L1_BYTES) and site.choose(name, [True, False])


def prefetch_beyond_l2(site: Site, name: str, size: int, share: float = 1) -> bool:
    """Whether to prefetch `size` bytes: by default, if they exceed `share` times L2."""
    return size > share * min(site.cpu.l2_bytes, L2_BYTES) and site.choose(name, [True, False])
