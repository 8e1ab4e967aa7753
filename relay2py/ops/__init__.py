"""The operator table: one entry for each operator, one file for each family."""

import importlib
import pkgutil

from relay2py.ops.table import OPS, Fusion, Op, OpTypeError, attrs_of

__all__ = ["OPS", "Fusion", "Op", "OpTypeError", "attrs_of"]

for _family in pkgutil.walk_packages(__path__, f"{__name__}."):
    if not _family.name.endswith(".reference"):  # A script, that writes docs/operators.md.
        importlib.import_module(_family.name)
