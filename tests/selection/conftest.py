import pytest

from accelscope.vendors.catalog import VISIBLE_DEVICES


@pytest.fixture(autouse=True)
def every_card_is_visible(monkeypatch):
    for choosing in VISIBLE_DEVICES.values():
        for name in (choosing.variable, *choosing.inner_variables, *dict(choosing.numbering)):
            monkeypatch.delenv(name, raising=False)
