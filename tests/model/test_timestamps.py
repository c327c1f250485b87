from datetime import datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from accelscope.model.units import epoch_seconds


@given(st.datetimes())
def test_a_time_is_read_as_datetime_reads_it(moment):
    text = moment.isoformat(timespec="milliseconds")
    wanted = datetime.fromisoformat(f"{text}+00:00").timestamp()
    assert epoch_seconds(f"{text}Z") == pytest.approx(wanted, abs=1e-4)


@pytest.mark.parametrize("text", ["", "2026-06-31T00:00:00.000Z", "2026-01-01T25:00:00.000Z"])
def test_what_is_no_time_is_not_read_as_one(text):
    assert epoch_seconds(text) is None
