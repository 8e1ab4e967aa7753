import pytest


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    """Records change what later tests would compile, so each test has a cache of its own."""
    monkeypatch.setenv("RELAY2PY_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"
