"""RNN, GRU and LSTM. The inputs of all steps go through one product, and a loop does the rest."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

from relay2py import ir
from relay2py.ir import Dim
from relay2py.readers.onnx import arrays
from relay2py.readers.onnx.loops import loop
from relay2py.readers.onnx.operators import pointwise
from relay2py.readers.onnx.quantities import (
    Quantised,
    dynamically_quantised,
    quantised,
    real_matmul,
)
from relay2py.readers.onnx.table import MICROSOFT, Node, converts, one_of
from relay2py.readers.onnx.writer import (
    Tensor,
    need,
)

Activation: TypeAlias = Callable[[Tensor], Tensor]

# Each with the defaults of its alpha and its beta, as far as it takes them.
_ACTIVATIONS: dict[str, tuple[Callable[..., Tensor], tuple[float, ...]]] = {
    "relu": (lambda _, x: x.call("nn.relu"), ()),
    "tanh": (lambda _, x: x.call("tanh"), ()),
    "sigmoid": (lambda _, x: x.call("sigmoid"), ()),
    "softsign": (pointwise.softsign, ()),
    "softplus": (pointwise.softplus, ()),
    "affine": (lambda _, x, alpha, beta: x * alpha + beta, (1.0, 0.0)),
    "scaledtanh": (lambda _, x, alpha, beta: (x * beta).call("tanh") * alpha, (1.0, 1.0)),
    "leakyrelu": (pointwise.leaky_relu, (0.01,)),
    "thresholdedrelu": (pointwise.thresholded_relu, (1.0,)),
    "hardsigmoid": (pointwise.hard_sigmoid, (0.2, 0.5)),
    "elu": (pointwise.elu, (1.0,)),
}
_GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
_USUAL = {"RNN": ("tanh",), "GRU": ("sigmoid", "tanh"), "LSTM": ("sigmoid", "tanh", "tanh")}


@dataclass(frozen=True, eq=False)
class QuantisedWeight(Tensor):
    """Stands for a weight whose products quantise their input. It has a matrix for each way."""

    ways: Sequence[Quantised]


def _dense(x: Tensor, weight: Tensor) -> Tensor:
    if isinstance(weight, QuantisedWeight):
        return real_matmul(dynamically_quantised(x), weight.ways[0])
    return x.call("nn.dense", weight)


@dataclass(frozen=True)
class Cell:
    """One direction of a layer. Its steps take the input's share of the gates, and the state."""

    size: Dim
    weight: Tensor
    bias: Tensor | None  # Of the recurrence, where it cannot be added to the input's.
    peepholes: Tensor | None
    activations: Sequence[Activation]
    clip: float | None
    variant: int  # GRU's `linear_before_reset`, or LSTM's `input_forget`.

    def part(self, x: Tensor, gate: int, axis: int = -1, count: int = 1) -> Tensor:
        return arrays.narrow(x, axis, gate * self.size, count * self.size)

    def activate(self, which: int, x: Tensor) -> Tensor:
        bounded = x if self.clip is None else x.call("clip", a_min=-self.clip, a_max=self.clip)
        return self.activations[which](bounded)

    def rnn(self, x: Tensor, hidden: Tensor) -> list[Tensor]:
        return [self.activate(0, x + hidden.call("nn.dense", self.weight))]

    def gru(self, x: Tensor, hidden: Tensor) -> list[Tensor]:
        own = hidden.call(
            "nn.dense", self.weight if self.variant else self.part(self.weight, 0, 0, 2)
        )
        own = own + self.bias if self.bias else own
        update, reset = (self.activate(0, self.part(x, i) + self.part(own, i)) for i in (0, 1))
        if self.variant:
            memory = reset * self.part(own, 2)
        else:
            memory = (reset * hidden).call("nn.dense", self.part(self.weight, 2, 0))
        return [(1 - update) * self.activate(1, self.part(x, 2) + memory) + update * hidden]

    def lstm(self, x: Tensor, hidden: Tensor, cell: Tensor) -> list[Tensor]:
        gates = x + _dense(hidden, self.weight)

        def gate(which: int, seen: Tensor) -> Tensor:
            total = self.part(gates, which)
            return self.activate(
                0, total + self.part(self.peepholes, which) * seen if self.peepholes else total
            )

        admitted = gate(0, cell)
        kept = 1 - admitted if self.variant else gate(2, cell)
        cell = kept * cell + admitted * self.activate(1, self.part(gates, 3))
        return [gate(1, cell) * self.activations[2](cell), cell]


def _activations(node: Node, names: Sequence[str], *numbers: Sequence[float]) -> list[Activation]:
    """Each function that takes an alpha or a beta takes the next one."""
    supplies = dict(zip(("alpha", "beta"), map(iter, numbers)))
    functions: list[Activation] = []
    for name in names:
        one_of("each activation", name.lower(), *_ACTIVATIONS)
        function, defaults = _ACTIVATIONS[name.lower()]
        given = {key: next(supplies[key], default) for key, default in zip(supplies, defaults)}
        functions.append(functools.partial(function, node, **given))
    return functions


def _sweep(
    node: Node,
    cell: Cell,
    x: Tensor,
    state: list[Tensor],
    lengths: Tensor | None,
    *,
    backwards: bool,
) -> list[Tensor | None]:
    """All the hidden states, if the node gives them, and then the last state."""
    step, count = getattr(cell, node.op.lower()), x.shape[0]

    def turn(number: Tensor, current: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        time = node.w.scalar(count - 1) - number if backwards else number
        after = step(arrays.take(x, time, 0), *current)
        shown = after[0]
        if lengths:
            live = arrays.unsqueeze(time < lengths.cast("int64"), 1)
            after, shown = list(map(live.where, after, current)), live.where(shown, 0)
        after = [new.reshape(*old.shape) for new, old in zip(after, current)]
        return after, [shown.reshape(*current[0].shape)] if node.wants(0) else []

    last, stacks = loop(node.w, turn, state, node.w.scalar(count), names=("hidden", "cell"))
    if lengths:  # An empty sequence has no last state.
        last = [arrays.unsqueeze(lengths > 0, 1).where(value, 0) for value in last]
    if not stacks:
        return [None, *last]
    every = stacks[0].reshape(count, *state[0].shape)
    return [arrays.flip(every, 0) if backwards else every, *last]


@converts("RNN", "GRU", "LSTM")
def recurrent(
    node: Node,
    x: Tensor,
    weight: Tensor,
    recurrence: Tensor,
    bias: Tensor | None = None,
    lengths: Tensor | None = None,
    hidden: Tensor | None = None,
    memory: Tensor | None = None,
    peepholes: Tensor | None = None,
    *,
    direction: str,
    hidden_size: int = 0,
    layout: int = 0,
    clip: float | None = None,
    activations: Sequence[str] = (),
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
    linear_before_reset: int = 0,
    input_forget: int = 0,
) -> tuple[Tensor | None, ...]:
    one_of("direction", direction, "forward", "reverse", "bidirectional")
    need(x.rank == weight.rank == recurrence.rank == 3, "its first three inputs must have 3 axes")
    ways, size, each = 1 + (direction == "bidirectional"), recurrence.shape[2], len(_USUAL[node.op])
    need(hidden_size in (0, size), f"hidden_size={hidden_size}, but its weights are for {size}")
    need(
        recurrence.shape[:2] == (ways, _GATES[node.op] * size), "its recurrence has the wrong shape"
    )
    functions = _activations(
        node, activations or _USUAL[node.op] * ways, activation_alpha, activation_beta
    )
    need(len(functions) >= each * ways, f"it needs {each * ways} activations")
    x = arrays.move_axis(x, layout, 0)
    shape, sweeps = (x.shape[1], size), []
    for way in range(ways):
        gates, late = _dense(x, _of_way(weight, way)), None
        if bias:
            both = _of_way(bias, way).reshape(2, gates.shape[-1])
            early, late = _of_way(both, 0), _of_way(both, 1)
            gates, late = (
                (gates + early, late) if linear_before_reset else (gates + (early + late), None)
            )
        state = [
            arrays.take(given, way, layout).reshape(*shape)
            if given
            else arrays.full(node.w, shape, 0, x.dtype)
            for given in ((hidden, memory) if node.op == "LSTM" else (hidden,))
        ]
        own, seen = functions[way * each :], _of_way(peepholes, way) if peepholes else None
        cell = Cell(
            size,
            _of_way(recurrence, way),
            late,
            seen,
            own,
            clip,
            linear_before_reset or input_forget,
        )
        sweeps.append(
            _sweep(node, cell, gates, state, lengths, backwards=bool(way) or direction == "reverse")
        )
    every, *last = ([part for part in parts if part] for parts in zip(*sweeps))
    output = arrays.move_axis(arrays.stack(every, 1), 2, 0 if layout else 2) if every else None
    return output, *[arrays.stack(parts, layout) for parts in last]


def _of_way(x: Tensor, way: int) -> Tensor:
    if isinstance(x, QuantisedWeight):
        return replace(x, ways=[x.ways[way]])
    if isinstance(x.atom, ir.Constant) and way < len(x.atom.data):
        return x.writer.constant(x.atom.data[way], name=x.atom.name)
    return arrays.take(x, way, 0)


def _quantised_weight(steps: Tensor, scale: Tensor, zero: Tensor) -> QuantisedWeight:
    need(
        steps.rank == 3 and scale.rank and zero.rank,
        "each way needs a matrix, a scale and a zero point",
    )
    ways = [
        quantised(_of_way(steps, way), _of_way(scale, way), _of_way(zero, way), 1)
        for way in range(int(steps.shape[0]))
    ]
    usual = steps.transpose(0, 2, 1)
    return QuantisedWeight(usual.writer, usual.atom, usual.shadow, ways)


@converts("DynamicQuantizeLSTM", domain=MICROSOFT, limits="The usual activations.")
def quantised_lstm(
    node: Node,
    *inputs: Tensor | None,
    direction: str = "forward",
    hidden_size: int = 0,
    clip: float | None = None,
    input_forget: int = 0,
) -> tuple[Tensor | None, ...]:
    needed = [given for given in (*inputs[:3], *inputs[8:]) if given]
    need(
        len(inputs) == 12 and len(needed) == 7, "it needs its data, weights, scales and zero points"
    )
    x, weight, recurrence, *rest = needed
    weights = _quantised_weight(weight, *rest[:2]), _quantised_weight(recurrence, *rest[2:])
    return recurrent(
        replace(node, op="LSTM"),
        x,
        *weights,
        *inputs[3:8],
        direction=direction,
        hidden_size=hidden_size,
        clip=clip,
        input_forget=input_forget,
    )
