"""Redaction follows the messages that quote another program, however they are worded."""

import pytest

from accelscope.crosscheck.redaction import MASK, WORKLOAD_FAILED, Scrubber
from accelscope.host.children import describe_exit
from accelscope.probe import script


def test_what_a_failed_workload_printed_is_masked():
    with pytest.raises(script.Refused) as refusal:
        script.workload("echo secret-project")
    for detail in (repr(refusal.value.args), WORKLOAD_FAILED + "secret-project"):
        assert "secret-project" in detail
        scrubbed = Scrubber([], [], []).detail(detail)
        assert "secret-project" not in scrubbed
        assert scrubbed.endswith(MASK)


def test_what_a_failed_tool_printed_is_scrubbed_as_its_output():
    detail = f"it {describe_exit(3, 'no card with serial: ABC123456')}"
    assert Scrubber([], [], []).detail(detail) == detail.replace("ABC123456", MASK)
