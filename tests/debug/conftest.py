import numpy as np
import pytest
import tvm_ffi
from click.testing import CliRunner

from relay2py.cli import cli
from relay2py.runtime import registry


@pytest.fixture
def command(tmp_path, monkeypatch):
    """Runs `relay2py ARGS` in an empty folder."""
    monkeypatch.chdir(tmp_path)
    return lambda *args: CliRunner().invoke(cli, list(map(str, args)), catch_exceptions=False)


@pytest.fixture
def spoil_kernel():
    """Registers, under a kernel's name, a function that changes its last output."""
    originals = {}

    def spoil(name, change):
        originals[name] = right = registry.lookup(name)

        def wrong(*args):
            right(*args)
            args[-1].copyfrom(change(np.from_dlpack(args[-1])))

        tvm_ffi.register_global_func(name, wrong, override=True)

    yield spoil
    for name, right in originals.items():
        tvm_ffi.register_global_func(name, right, override=True)
