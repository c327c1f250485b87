import pytest


@pytest.fixture(autouse=True)
def patient(plain_environment, monkeypatch):
    """No driver may miss its deadline because the machine is busy."""
    monkeypatch.setenv("ACCELSCOPE_TIMEOUT", "30")
