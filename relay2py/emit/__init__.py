"""From fused IR to the source of a Python module."""

from relay2py.emit.module import Emitted, Settings, emit

__all__ = ["Emitted", "Settings", "emit"]
