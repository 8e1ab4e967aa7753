"""Exporting a model as a wheel that needs no compiler. See docs/deployment.md."""

from relay2py.shipping.package import export

__all__ = ["export"]
