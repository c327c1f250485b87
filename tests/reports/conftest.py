import pytest

from accelscope.reports import generate_key, load_public_keys
from reports.samples import PUBLIC


@pytest.fixture(autouse=True)
def own_config(tmp_path_factory, monkeypatch):
    """No test may make or use the default key of whoever runs it."""
    folder = tmp_path_factory.mktemp("config")
    monkeypatch.setenv("XDG_CONFIG_HOME", str(folder))
    return folder


@pytest.fixture(scope="session")
def trust():
    return load_public_keys(PUBLIC)


@pytest.fixture(scope="session")
def other_key(tmp_path_factory):
    key = tmp_path_factory.mktemp("keys") / "other.pem"
    generate_key(key)
    return key
