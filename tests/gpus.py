"""Helpers for tests of the CUDA back end. Without a GPU they compile the kernels, and then skip."""

import functools

import numpy as np
import pytest
from support import to_numpy, type_text

import relay2py
from relay2py.runtime import program_of
from relay2py.runtime.cuda.driver import the_gpu
from relay2py.runtime.cuda.plans import DeviceCode
from relay2py.runtime.jit import gpu


@functools.cache
def has_gpu():
    try:
        return bool(the_gpu())
    except relay2py.RelayError:
        return False


needs_gpu = pytest.mark.skipif(not has_gpu(), reason="there is no GPU")
needs_no_gpu = pytest.mark.skipif(has_gpu(), reason="there is a GPU")


def device_code(module, architecture=80):
    """That of each kernel which runs on the GPU."""
    pytest.importorskip("cuda.bindings")
    specs = [k.spec for k in program_of(module).kernels.values() if k.spec.mode.is_gpu]
    return [DeviceCode.from_bytes(c.code) for c in gpu.fetch(specs, [architecture]).values()]


def compile_text(text, params=None, **options):
    return relay2py.compile(relay2py.parse(text), params, **{"target": "cuda", **options})


def runnable(text, params=None, **options):
    module = compile_text(text, params, **options)
    if not has_gpu():
        device_code(module)
        pytest.skip("it compiles, but there is no GPU to run it on")
    return module


def program(body, inputs, dynamic=(), bound=()):
    """The text of a function of these arrays, its weights, and its arguments."""
    inputs = {name: np.asarray(array) for name, array in inputs.items()}
    params = ", ".join(
        f"%{name}: {dynamic[name] if name in dynamic else type_text(array)}"
        for name, array in inputs.items()
    )
    weights = {name: inputs.pop(name) for name in bound}
    return f"def @main({params}) {{\n{body}\n}}", weights or None, list(inputs.values())


def run(body, dynamic=(), bound=(), precision="float32", **inputs):
    """As `support.run`. `dynamic` has the types that differ from the arrays' own."""
    text, weights, arguments = program(body, inputs, dynamic, bound)
    return to_numpy(runnable(text, weights, precision=precision).main(*arguments))
