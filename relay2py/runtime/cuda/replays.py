"""Calling a function of tensors: in Python at first, and then as a CUDA graph.

The second call with the same shapes is recorded. If all that it did was to launch kernels, without
the host reading any result, then any call with those shapes would launch the same ones.
"""

from __future__ import annotations

import os
from collections import OrderedDict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any

from relay2py.base.nested import flatten
from relay2py.runtime.cuda import memory, recordings, tensors
from relay2py.runtime.cuda.graphs import Graph
from relay2py.runtime.cuda.recordings import Buffer, Recording
from relay2py.runtime.cuda.tensors import Anywhere, CudaTensor
from relay2py.runtime.tensors import Shape

# For one function, whose latest graph is always kept. Each holds its intermediate values.
MAX_GRAPHS, MAX_BYTES = 32, 1 << 30
MAX_SHAPES = 4096


def are_enabled() -> bool:
    return os.environ.get("RELAY2PY_CUDA_GRAPHS", "1") != "0"


class _Replay:
    def __init__(self, recording: Recording, inputs: dict[Buffer, int], result: Any) -> None:
        outside = dict(inputs)
        self._leaves: list[tuple[int, Shape, str] | Anywhere] = []
        for leaf in flatten(result):
            buffer = (
                recording.buffers.get(leaf.data_ptr()) if isinstance(leaf, CudaTensor) else None
            )
            if buffer is None:  # A constant, or what the host worked out from constants.
                self._leaves.append(leaf)
            else:
                outside.setdefault(buffer, leaf.data_ptr())
                self._leaves.append((list(outside).index(buffer), leaf.shape, str(leaf.dtype)))
        self._sizes = [buffer.size for buffer in outside][len(inputs) :]
        self._nesting = _nested(result, iter(range(len(self._leaves))))
        self.graph = Graph(recording, outside)

    def run(self, inputs: Sequence[CudaTensor], stream: int) -> Any:
        """None if a kernel found a fault."""
        blocks = [memory.Block(size, stream) for size in self._sizes]
        addresses = [tensor.data_ptr() for tensor in inputs] + [block.address for block in blocks]
        if not self.graph.launch(addresses, stream):
            return None

        def rebuilt(leaf: tuple[int, Shape, str] | Anywhere) -> Anywhere:
            if not isinstance(leaf, tuple):
                return tensors.copy(leaf)
            position, shape, dtype = leaf
            if position < len(inputs):
                return tensors.view(inputs[position], shape)
            block = blocks[position - len(inputs)]
            return CudaTensor(block, block.address, shape, dtype, stream)

        return _nested(self._nesting, map(rebuilt, self._leaves))


def _nested(like: Any, leaves: Iterator[Any]) -> Any:
    return tuple([_nested(part, leaves) for part in like]) if type(like) is tuple else next(leaves)


class Replays:
    def __init__(self, run: Callable[[list[Any]], Any]) -> None:
        self._run = run
        self._seen: dict[tuple[Shape, ...], bool] = {}  # Whether a recording is worth trying.
        self.ready: OrderedDict[tuple[Shape, ...], _Replay] = OrderedDict()

    def __call__(self, values: list[Any], stream: int) -> Any:
        inputs = flatten(values)
        if recordings.active.get() is not None or not all(type(t) is CudaTensor for t in inputs):
            return self._run(values)
        shapes = tuple([tensor.shape for tensor in inputs])
        if (replay := self.ready.get(shapes)) is not None:
            with suppress(KeyError):
                self.ready.move_to_end(shapes)
            # After a fault Python runs the call again, and so finds the line.
            return self._run(values) if (result := replay.run(inputs, stream)) is None else result
        # A recording knows the inputs by their addresses.
        if self._seen.get(shapes) and len({t.data_ptr() for t in inputs}) == len(inputs):
            return self._record(values, inputs, shapes)
        if len(self._seen) >= MAX_SHAPES:
            self._seen.clear()
        self._seen.setdefault(shapes, True)
        return self._run(values)

    def _record(
        self, values: list[Any], inputs: list[CudaTensor], shapes: tuple[Shape, ...]
    ) -> Any:
        given = {Buffer(tensors.bytes_of(tensor)): tensor.data_ptr() for tensor in inputs}
        recording = Recording({address: buffer for buffer, address in given.items()})
        token = recordings.active.set(recording)
        try:
            result = self._run(values)
        finally:
            recordings.active.reset(token)
        self._seen[shapes] = False
        if recording.is_repeatable and recording.steps:
            with suppress(MemoryError):  # Without a graph, intermediate values take turns.
                self.ready[shapes] = _Replay(recording, given, result)
                self._seen.pop(shapes, None)
        self._forget_oldest()
        return result

    def _forget_oldest(self) -> None:
        held = 0
        for age, (shapes, replay) in enumerate(reversed(list(self.ready.items()))):
            held += replay.graph.bytes
            if age >= MAX_GRAPHS or (age and held > MAX_BYTES):
                self.ready.pop(shapes, None)
