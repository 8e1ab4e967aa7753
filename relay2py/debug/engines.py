"""Running an ONNX or PyTorch model in the engine that defines what it means."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, Protocol, TypeAlias

import numpy as np

from relay2py import ir
from relay2py.base.dtypes import numpy_dtype
from relay2py.base.extras import import_extra
from relay2py.readers.sources import Original

Arrays: TypeAlias = Mapping[str, np.ndarray]


class Engine(Protocol):
    name: str

    def results(self, feeds: Arrays) -> list[np.ndarray]:
        """The tensors of the model's outputs, in order."""

    def values(self, feeds: Arrays, names: Collection[str]) -> Arrays:
        """Those of the ONNX graph's values `names` that the engine has as tensors."""


def engine_for(original: Original) -> Engine:
    return OnnxRuntime(original) if original.exported is None else PyTorch(original)


@contextmanager
def _running(engine: Engine) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        message = f"{engine.name} cannot run this model on these inputs: {str(error).strip()}"
        raise ir.RelayError(message, code="reference") from error


def with_outputs(model: Any, names: Collection[str]) -> Any:
    """`model`, changed to give those values in place of its outputs."""
    del model.graph.output[:]
    for name in names:
        model.graph.output.add(name=name)
    return model


class OnnxRuntime:
    name = "ONNX Runtime"

    def __init__(self, original: Original) -> None:
        self._runtime = import_extra("onnxruntime", "checking an ONNX model", extra="check")
        self._original = original
        self._session = self._open(original.model())

    def _open(self, model: Any) -> Any:
        options = self._runtime.SessionOptions()
        # Its rewrites of quantised models change their arithmetic.
        options.graph_optimization_level = self._runtime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.log_severity_level = 4
        with _running(self):
            data, providers = model.SerializeToString(), ["CPUExecutionProvider"]
            return self._runtime.InferenceSession(data, options, providers, enable_fallback=False)

    def results(self, feeds: Arrays) -> list[np.ndarray]:
        with _running(self):
            outputs = self._session.run(None, dict(feeds))
        return [array for each in outputs for array in (each if type(each) is list else [each])]

    def values(self, feeds: Arrays, names: Collection[str]) -> Arrays:
        session = self._open(with_outputs(self._original.model(), names))
        with _running(self):
            outputs = session.run(list(names), dict(feeds))
        return {name: each for name, each in zip(names, outputs) if isinstance(each, np.ndarray)}


class PyTorch:
    name = "PyTorch"

    def __init__(self, original: Original) -> None:
        assert original.exported is not None
        self._torch = import_extra("torch", "checking a PyTorch model")
        self._exported = original.exported
        self._inputs = [value.name for value in original.exported.model.graph.input]

    def _run(self, program: Any, feeds: Arrays) -> tuple[list[Any], dict[str, Any]]:
        """Its results, and the value of each node."""
        given = iter([self._tensor(feeds[name]) for name in self._inputs])
        state = {**program.state_dict, **program.constants}
        args = []
        for spec in program.graph_signature.input_specs:
            if spec.target is not None:
                args.append(state[spec.target].detach().clone())
            elif hasattr(spec.arg, "value"):  # A number that the export fixed.
                args.append(spec.arg.value)
            else:
                tensor = next(given)
                args.append(
                    tensor if type(spec.arg).__name__ == "TensorArgument" else tensor.item()
                )
        interpreter = self._torch.fx.Interpreter(program.graph_module, garbage_collect_values=False)
        interpreter.extra_traceback = False
        with _running(self), self._torch.no_grad():
            outputs = interpreter.run(*args, enable_io_processing=False)
        specs = program.graph_signature.output_specs
        results = [each for each, spec in zip(outputs, specs) if spec.kind.name == "USER_OUTPUT"]
        return results, {node.name: value for node, value in interpreter.env.items()}

    def _tensor(self, array: np.ndarray) -> Any:
        if array.dtype.name == "bfloat16":
            return self._torch.tensor(array.astype("float32")).bfloat16()
        return self._torch.tensor(array)

    def _array(self, value: Any) -> np.ndarray:
        tensor = self._torch.as_tensor(value).detach().cpu()
        if tensor.dtype == self._torch.bfloat16:
            return tensor.float().numpy().astype(numpy_dtype("bfloat16"))
        return tensor.numpy()

    def results(self, feeds: Arrays) -> list[np.ndarray]:
        results = self._run(self._exported.program, feeds)[0]
        return [self._array(each) for each in results if each is not None]

    def values(self, feeds: Arrays, names: Collection[str]) -> Arrays:
        known = self._run(self._exported.decomposed, feeds)[1]
        return {n: self._array(known[n]) for n in names if self._torch.is_tensor(known.get(n))}
