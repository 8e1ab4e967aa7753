"""What identifies a kernel."""

from __future__ import annotations

import hashlib
from dataclasses import dataclass

KERNEL_PREFIX = "_lowered_op_"


@dataclass(frozen=True)
class KernelSpec:
    name: str
    text: str  # A primitive Relay function.
    level: int


def kernel_name(structural_hash: str, level: int, target: str) -> str:
    """`target` is as a module records it, so the name is the same on every machine."""
    digest = hashlib.sha256(f"{structural_hash} -O{level} llvm {target}".encode())
    return KERNEL_PREFIX + digest.hexdigest()[:16]
