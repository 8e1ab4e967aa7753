"""A recorded call as a CUDA graph.

The graph owns the memory of its intermediate values. Inputs and results are the caller's: the
nodes that use one are given its address before each launch, so nothing is copied.
"""

from __future__ import annotations

import ctypes
import threading
import weakref
from collections import defaultdict
from collections.abc import Collection, Sequence
from contextlib import suppress

from relay2py.base.errors import RelayError
from relay2py.runtime.cuda import memory, streams
from relay2py.runtime.cuda.driver import KernelNode, the_gpu
from relay2py.runtime.cuda.launcher import parameters
from relay2py.runtime.cuda.recordings import Buffer, Recording, Step


def plan_memory(
    steps: Sequence[Step], outside: Collection[Buffer]
) -> tuple[dict[Buffer, int], int]:
    """An offset for each buffer, and the total size. A place is reused once its buffer is dead."""
    uses = [[a for a in s.arguments if isinstance(a, Buffer) and a not in outside] for s in steps]
    last = {buffer: number for number, used in enumerate(uses) for buffer in used}
    places: dict[Buffer, tuple[int, int]] = {}  # Each a size and an offset.
    free: list[tuple[int, int]] = []
    total = 0
    for number, used in enumerate(uses):
        for buffer in used:
            if buffer in places:
                continue
            if fitting := [place for place in free if place[0] >= buffer.size]:
                free.remove(place := min(fitting))
            else:
                place = -(-buffer.size // memory.MIN_BYTES) * memory.MIN_BYTES, total
                total += place[0]
            places[buffer] = place
        free += [places[buffer] for buffer in dict.fromkeys(used) if last[buffer] == number]
    return {buffer: offset for buffer, (_, offset) in places.items()}, total


class _Node:
    def __init__(self, step: Step, values: Sequence[int]) -> None:
        self.values = parameters(values)
        sizes = (step.blocks, 1, 1), (step.threads, 1, 1)
        self.description = KernelNode(step.function, *sizes, 0, ctypes.addressof(self.values), None)
        self.handle = 0


class Graph:
    """`outside` has the inputs and results, with the addresses that they had in the recording."""

    def __init__(self, recording: Recording, outside: dict[Buffer, int]) -> None:
        steps, self._lock = recording.steps, threading.Lock()
        self._addresses = list(outside.values())
        self._users: dict[int, list[tuple[_Node, int]]] = defaultdict(list)  # By position there.
        has_faults = any(recording.flags in step.arguments for step in steps)
        self._flags = memory.Flags() if has_faults else None
        fixed = {**outside, recording.flags: self._flags.address if self._flags else 0}
        offsets, self.bytes = plan_memory(steps, fixed)
        streams.wait(streams.current())  # For the copies that it keeps: any stream may launch it.

        owned: list[tuple[str, int]] = []
        weakref.finalize(self, _destroy, owned, recording.kept).atexit = False
        with the_gpu() as gpu:
            owned.append(("cuMemFree_v2", arena := memory.allocate(max(self.bytes, 1))))
            owned.append(("cuGraphDestroy", graph := gpu.create("cuGraphCreate", 0)))
            fixed.update({buffer: arena + offset for buffer, offset in offsets.items()})
            positions, previous = {buffer: i for i, buffer in enumerate(outside)}, 0
            for step in steps:
                node = _Node(
                    step, [fixed[a] if isinstance(a, Buffer) else a for a in step.arguments]
                )
                after = (ctypes.c_void_p(previous), 1) if previous else (None, 0)
                node.handle = gpu.create("cuGraphAddKernelNode", graph, *after, node.description)
                previous = node.handle
                for slot, argument in enumerate(step.arguments, len(step.arguments)):
                    if isinstance(argument, Buffer) and argument in positions:
                        self._users[positions[argument]].append((node, slot))
            self._handle = gpu.create("cuGraphInstantiateWithFlags", graph, 0)
            owned.append(("cuGraphExecDestroy", self._handle))

    def launch(self, addresses: Sequence[int], stream: int) -> bool:
        """False if a kernel found a fault. Only a graph that can find one waits for the GPU.

        The driver runs one launch of a graph at a time, whichever streams they are on.
        """
        with self._lock, the_gpu() as gpu:
            changed = set()
            for position, address in enumerate(addresses):
                if address != self._addresses[position]:
                    for node, slot in self._users[position]:
                        node.values[slot] = address
                        changed.add(node)
            self._addresses = [0] * len(addresses)  # In case of an interrupt.
            for node in changed:
                gpu.call(
                    "cuGraphExecKernelNodeSetParams", self._handle, node.handle, node.description
                )
            self._addresses = list(addresses)
            if self._flags:
                self._flags.clear()
            gpu.call("cuGraphLaunch", self._handle, stream)
            return not self._flags or self._flags.first_raised(stream) is None


def _destroy(owned: list[tuple[str, int]], kept: list[object]) -> None:
    """Freeing the memory waits for launches that still run, so `kept` outlasts them too."""
    with suppress(RelayError), the_gpu() as gpu:
        for name, handle in reversed(owned):
            gpu.call(name, handle)
