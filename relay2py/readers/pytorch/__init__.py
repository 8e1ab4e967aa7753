"""PyTorch's models, which its own exporter turns into ONNX.

Only this file can be imported without PyTorch.
"""

from __future__ import annotations

import os
import sys
import zipfile


def is_pytorch(source: object) -> bool:
    """Whether it is an `nn.Module`, an `ExportedProgram`, or the path of a `.pt2` file."""
    if isinstance(source, str | os.PathLike):
        return _is_pt2(source)
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(source, torch.nn.Module | torch.export.ExportedProgram)


def _is_pt2(path: str | os.PathLike[str]) -> bool:
    if not os.path.isfile(path):  # Reading a pipe would use it up.
        return False
    try:
        with zipfile.ZipFile(path) as archive:
            names = {name.rpartition("/")[2] for name in archive.namelist()}
    except (OSError, ValueError, NotImplementedError, zipfile.BadZipFile):
        return False
    return not names.isdisjoint({"archive_format", "serialized_exported_program.json"})
