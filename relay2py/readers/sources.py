"""Whatever `compile` and `convert` take as a source, to IR."""

from __future__ import annotations

import os
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from relay2py import ir
from relay2py.readers.extents import Extents
from relay2py.readers.formats import _is_onnx_file, from_object, load
from relay2py.readers.pytorch import is_pytorch
from relay2py.weights.memory import reading

if TYPE_CHECKING:
    from relay2py.readers.pytorch.exporter import Exported


@dataclass(frozen=True)
class Original:
    """An ONNX or PyTorch model, which another engine can run."""

    name: str
    onnx: Any  # A path or a `ModelProto`.
    extents: Extents
    exported: Exported | None = None

    def model(self) -> Any:
        """A `ModelProto` that is the caller's to change, with all its data and fixed extents."""
        from relay2py.readers.onnx.model import load_whole

        if isinstance(self.onnx, Path):
            with reading(self.name):
                model = load_whole(self.onnx)
        else:
            model = type(self.onnx)()
            model.CopyFrom(self.onnx)
        self.extents.fix_onnx(model)
        return model

    def read(self) -> ir.Module:
        from relay2py.readers.onnx.model import read_onnx

        with reading(self.name):
            return read_onnx(self.model() if self.extents else self.onnx, self.name)


def read_source(
    source: Any,
    extents: Extents,
    *,
    module: int | None = None,
    example_inputs: Any = None,
    dynamic_shapes: Any = None,
) -> tuple[ir.Module, Original | None]:
    if is_pytorch(source):
        from relay2py.readers.pytorch.exporter import export

        exported = export(source, example_inputs, dynamic_shapes)
        original: Original | None = Original(exported.name, exported.model, extents, exported)
    elif example_inputs is not None or dynamic_shapes is not None:
        message = "example_inputs and dynamic_shapes are for a torch.nn.Module"
        raise ir.RelayError(message, code="argument")
    else:
        original = _as_onnx(source, extents)
    if original is not None:
        return original.read(), original
    if hasattr(source, "to_ir"):  # The builder's modules and expressions.
        source = source.to_ir()
    source = from_object(source)
    if isinstance(source, str | os.PathLike):
        source = load(os.fspath(source), module=module)
    if not isinstance(source, ir.Module):
        message = f"the source must be a path or a module, not a {type(source).__name__}"
        raise ir.RelayError(message, code="argument")
    return extents.fix_main(source) if extents else source, None


def _as_onnx(source: Any, extents: Extents) -> Original | None:
    if type(source).__name__ == "ModelProto":
        return Original(source.graph.name or "model", source, extents)
    if isinstance(source, str | os.PathLike):
        with reading(os.fspath(source)):
            if _is_onnx_file(Path(source)):
                return Original(os.fspath(source), Path(source), extents)
    return None
