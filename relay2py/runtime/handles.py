"""A module's handles on its kernels."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from relay2py.kernels import registry
from relay2py.kernels.spec import KernelSpec
from relay2py.runtime.buffers import Tensor

if TYPE_CHECKING:
    from relay2py.runtime.program import Program


class Kernel:
    """Stands in a module's globals until the first call, when the function itself replaces it."""

    def __init__(self, program: Program, spec: KernelSpec) -> None:
        self.program, self.spec = program, spec
        self.function: Any = None
        self.registered: Any = None  # The PackedFunc, which `function` is or calls.
        self._packers: dict[int, Any] = {}
        self._packed: dict[int, dict[int, tuple[Tensor, Tensor]]] = {}

    def __call__(self, *args: Any) -> None:
        self.program.warm_up()
        self.function(*args)

    def resolve(self, weight_positions: list[int]) -> Callable[..., None]:
        """Take what is registered. A weight with no packer registered is passed as it is."""
        self.function = self.registered = run = registry.lookup(self.spec.name)
        packers = {
            i: registry.lookup(registry.packer_name(self.spec.name, i)) for i in weight_positions
        }
        self._packers = {i: packer for i, packer in packers.items() if packer is not None}
        self._packed = {position: {} for position in self._packers}
        if not self._packers:
            return run
        # Integer symbols come before the tensors, and only kernels with symbols have this text.
        offset = self.spec.text.split("(")[0].count(":")
        slots = [(offset + i, packed, self._packers[i]) for i, packed in self._packed.items()]

        def run_packed(*args: Any) -> None:
            given = list(args)
            for slot, packed, packer in slots:
                found = packed.get(id(given[slot]))
                given[slot] = found[1] if found else packer(given[slot])
            run(*given)

        self.function = run_packed
        return run_packed

    def pack(self, position: int, weight: Tensor) -> bool:
        """Pack a weight for all later calls. False if the kernel takes it as it is."""
        if position in self._packers:
            self._packed[position][id(weight)] = weight, self._packers[position](weight)
        return position in self._packers
