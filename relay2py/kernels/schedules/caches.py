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


def prefetch_beyond_l1(site: Site, name: str, size: int) -> bool:
    """Whether to prefetch `size` bytes: by default, if they do not fit in L1."""
    return _choose_prefetch(site, name, size > site.cpu.l1_bytes, size > L1_BYTES)


def prefetch_beyond_l2(site: Site, name: str, size: int, share: float = 1) -> bool:
    """Whether to prefetch `size` bytes: by default, if they exceed `share` times L2."""
    return _choose_prefetch(site, name, size > share * site.cpu.l2_bytes, size > share * L2_BYTES)


def _choose_prefetch(site: Site, name: str, is_large: bool, is_assumed_large: bool) -> bool:
    return (is_large or is_assumed_large) and site.choose(name, [is_large, not is_large])
