"""What identifies a kernel, and what compiling one gives."""

from __future__ import annotations

import hashlib
import json
from dataclasses import dataclass, field, replace
from typing import TypeAlias

from relay2py.base.errors import RelayError

KERNEL_PREFIX = "_lowered_op_"
FAULT_PREFIX = "relay2py-fault:"  # Then the position of the call in its kernel, and the message.
PRECISIONS = ("float32", "exact", "bfloat16")
MAX_STEERING_ELEMENTS = 8

ArrayType: TypeAlias = tuple[tuple[int, ...], str]  # A shape and a dtype.


@dataclass(frozen=True)
class Mode:
    """How a module's kernels are compiled. It is the same on every machine."""

    level: int
    target: str = ""  # Empty for whatever CPU runs the module.
    precision: str = PRECISIONS[0]

    @property
    def approximates(self) -> bool:
        """Whether Winograd and vector maths are allowed."""
        return self.level >= 2 and self.precision != "exact"

    @property
    def is_gpu(self) -> bool:
        return self.target.startswith(("cuda", "sm_"))

    @property
    def on_host(self) -> Mode:
        """For those kernels of a module for a GPU that run on the CPU."""
        return replace(self, target="")

    def require_cpu(self, tool: str, hint: str = "") -> None:
        if self.is_gpu:
            raise RelayError(f"{tool} is for CPUs, not {self.target}", code="target", hint=hint)

    def kernel_name(self, structural_hash: str) -> str:
        """Tuning records are kept under these names, so they must never change."""
        precision = f" {self.precision}" * (self.precision != PRECISIONS[0])
        described = f"{structural_hash} -O{self.level} llvm {self.target}{precision}"
        return KERNEL_PREFIX + hashlib.sha256(described.encode()).hexdigest()[:16]


def is_steering(shape: tuple[int, ...], dtype: str) -> bool:
    """Whether a tensor could be a counter, a condition or a shape, which stay on the host."""
    is_short = len(shape) == 1 and shape[0] <= MAX_STEERING_ELEMENTS
    return not shape or (is_short and "float" not in dtype)


@dataclass(frozen=True)
class KernelSpec:
    name: str  # As the module states it. If the text was edited, its true name is another.
    text: str  # A primitive Relay function.
    mode: Mode


def packer_name(kernel: str, position: int) -> str:
    """The function that turns a weight into the form in which `kernel` takes it."""
    return f"_packed_weight_{kernel.removeprefix(KERNEL_PREFIX)}_{position}"


@dataclass(frozen=True)
class Compiled:
    """An object file that has the function `name`, and a packer for each entry of `packed`."""

    name: str
    code: bytes
    packed: dict[int, ArrayType] = field(default_factory=dict)  # By position among the inputs.
    is_brief: bool = False  # Too short to be worth letting other Python threads run.
    module: object = None  # LLVM's own, in place of `code` where no object file could be made.
    is_gpu: bool = False  # Then `code` is the bytes of a `cuda.plans.DeviceCode`.

    def to_bytes(self) -> bytes:
        packed = [(position, *type_) for position, type_ in self.packed.items()]
        header = [self.name, packed, self.is_brief, self.is_gpu]
        return json.dumps(header).encode() + b"\n" + self.code

    @staticmethod
    def from_bytes(data: bytes) -> Compiled:
        header, _, code = data.partition(b"\n")
        name, packed, is_brief, is_gpu = json.loads(header)
        types = {position: (tuple(shape), dtype) for position, shape, dtype in packed}
        return Compiled(name, code, types, is_brief, is_gpu=is_gpu)
