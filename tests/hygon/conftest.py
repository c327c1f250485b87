import pytest


@pytest.fixture(autouse=True)
def patient(plain_environment, monkeypatch):
    """HSA's child gets a share of the deadline, and must not miss it on a busy machine."""
    monkeypatch.setenv("ACCELSCOPE_TIMEOUT", "30")
