import os

import pytest
import support

os.environ.setdefault("RELAY2PY_VERIFY", "1")  # In the environment, for child processes too.


def pytest_addoption(parser):
    parser.addoption("--update-goldens", action="store_true", help="rewrite snapshots for review")
    parser.addoption("--target", help="what the helpers in support.py compile for, such as cuda")


def pytest_configure(config):
    support.TARGET = config.getoption("--target")


@pytest.fixture(scope="session", autouse=True)
def private_kernel_cache(tmp_path_factory):
    """The tests neither need nor touch the user's cache, unless told to use one."""
    os.environ.setdefault("RELAY2PY_CACHE_DIR", str(tmp_path_factory.mktemp("kernels")))
