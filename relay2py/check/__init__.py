"""Type and shape inference."""

from relay2py.check.infer import check
from relay2py.check.shapes import refine_shapes, type_kernel

__all__ = ["check", "refine_shapes", "type_kernel"]
