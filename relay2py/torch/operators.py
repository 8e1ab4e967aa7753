"""The custom operator that stands for a `RelayModule` in a traced graph, and under autograd."""

from __future__ import annotations

from typing import Any

from relay2py.ir import RelayError
from relay2py.runtime.torch_tensors import torch
from relay2py.torch.variants import LOADED, Variants

# A graph holds only the key, and may outlive the model that it was traced from.
_traced: set[Variants] = set()


def _variants(key: str) -> Variants:
    if key not in LOADED:
        message = "this graph calls a RelayModule that this process does not have"
        raise RelayError(message, code="argument", hint="make or load that RelayModule first")
    return LOADED[key]


@torch.library.custom_op(
    "relay2py::run", mutates_args=(), schema="(str key, Tensor[] xs) -> Tensor[]"
)
def run(key: str, xs: list[Any]) -> list[Any]:
    results = _variants(key).run([x.detach() for x in xs])
    # A program may give one tensor twice, and a compiler takes an operator's results to be apart.
    addresses = [result.data_ptr() for result in results]
    return [r.clone() if r.data_ptr() in addresses[:i] else r for i, r in enumerate(results)]


@run.register_fake
def _result_types(key: str, xs: list[Any]) -> list[Any]:
    _traced.add(variants := _variants(key))
    results = []
    for spec in variants.choose(xs).outputs:
        shape = [torch.library.get_ctx().new_dynamic_size() if n is None else n for n in spec.shape]
        results.append(torch.empty(shape, dtype=getattr(torch, spec.dtype), device=variants.device))
    return results


@torch.library.custom_op(
    "relay2py::gradient", mutates_args=(), schema="(Tensor[] grads, Tensor[] xs) -> Tensor[]"
)
def _gradient(grads: list[Any], xs: list[Any]) -> list[Any]:
    """An operator, so that it raises when a gradient is computed, and not when one is traced."""
    message = "a RelayModule has no gradient: it is for inference"
    hint = "detach its inputs to train only the layers after it"
    raise RelayError(message, code="gradient", hint=hint)


@_gradient.register_fake
def _gradient_types(grads: list[Any], xs: list[Any]) -> list[Any]:
    return [torch.empty_like(x) for x in xs]


def _remember(ctx: Any, inputs: Any, output: Any) -> None:
    ctx.save_for_backward(*inputs[1])


def _backward(ctx: Any, grads: list[Any]) -> tuple[None, list[Any]]:
    xs = list(ctx.saved_tensors)
    found = _gradient([grad for grad in grads if grad is not None], xs)
    return None, [grad if x.is_floating_point() else None for grad, x in zip(found, xs)]


run.register_autograd(_backward, setup_context=_remember)
