"""Reading and writing tensors. Nothing here imports TVM, and nothing unpickles."""

from relay2py.weights.cache import digest, open_cache, write_cache
from relay2py.weights.files import WeightsFile, read_weights
from relay2py.weights.memory import release_pages
from relay2py.weights.params import params_from_bytes, params_to_bytes

__all__ = [
    "WeightsFile",
    "digest",
    "open_cache",
    "params_from_bytes",
    "params_to_bytes",
    "read_weights",
    "release_pages",
    "write_cache",
]
