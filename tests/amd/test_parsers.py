"""The parsers, and the sampling of a file that changes between reads."""

import shutil
import struct

import pytest
from hypothesis import given
from hypothesis import strategies as st

from accelscope.host.files import Host
from accelscope.model.absent import Absent
from accelscope.vendors.amd.figures import clock_figures
from accelscope.vendors.amd.health import parse_counts
from accelscope.vendors.amd.link import link_levels
from accelscope.vendors.amd.metrics import LAYOUTS, parse_metrics
from accelscope.vendors.common.kfd import (
    OCCUPANCY_READS,
    PROCESSES,
    Place,
    compute_processes,
    parse_properties,
)
from drm.tree import write


@pytest.mark.slow
@given(st.text())
def test_no_text_trips_a_parser(text):
    assert all(number >= 0 for number in parse_properties(text).values())
    assert "cores_clock_max_megahertz" in clock_figures("cores", text)
    assert isinstance(parse_counts("umc_err_count", text), Absent)
    assert link_levels(text) == []


@pytest.mark.slow
@given(st.dictionaries(st.from_regex("[a-z_]+", fullmatch=True), st.integers(0, 2**64 - 1)))
def test_properties_come_back_as_written(properties):
    assert parse_properties("".join(f"{k} {v}\n" for k, v in properties.items())) == properties


@given(st.sampled_from(sorted(LAYOUTS)), st.binary(max_size=8), st.integers(0, 4000))
def test_a_table_is_read_only_if_it_is_whole(revision, pattern, length):
    size = LAYOUTS[revision].size
    content = (struct.pack("<HBB", size, *revision) + pattern * 4000)[:length]
    assert isinstance(parse_metrics(content), Absent) == (len(content) < size)


def test_a_table_of_another_size_is_another_layout():
    assert parse_metrics(struct.pack("<HBB", 368, 1, 5) + bytes(364)).reason == "invalid_data"


def described(*attributes, count=None):
    """A 1.9 table, from the unit, type, id, format and values of each attribute."""
    body = b"".join(
        struct.pack(
            f"<Q{len(values)}{code}", unit << 24 | kind << 20 | id << 10 | len(values), *values
        )
        for unit, kind, id, code, values in attributes
    )
    return struct.pack("<HBBi", 8 + len(body), 1, 9, count or len(attributes)) + body


def test_a_described_table_may_have_any_order_types_and_attributes():
    unknown, power = (0, 0, 900, "B", [1, 2, 3]), (3, 4, 3, "I", [1400])
    signed, in_another_unit = (2, 3, 0, "h", [-5]), (99, 2, 1, "H", [3600])
    table = described(unknown, power, signed, in_another_unit)
    assert parse_metrics(table) == {"power": 1400, "hotspot": -5}


def test_a_damaged_described_table_is_refused():
    power = (3, 2, 3, "H", [140])
    tables = described(power)[:-1], described(power, count=-1), described((3, 9, 3, "H", [1]))
    assert [parse_metrics(table).reason for table in tables] == ["invalid_data"] * 3


@given(st.binary(max_size=80))
def test_no_bytes_trip_a_described_table(body):
    values = parse_metrics(struct.pack("<HBB", 4 + len(body), 1, 9) + body)
    assert isinstance(values, Absent) or len(values) <= len(body) // 9


class Changing(Host):
    def __init__(self, root, on_read):
        super().__init__(str(root))
        self.on_read = on_read
        write(root / PROCESSES[1:], {"7/vram_1": 4096, "7/stats_1/cu_occupancy": 0})

    def integer(self, path):
        return self.on_read(path) if path.endswith("cu_occupancy") else super().integer(path)


def test_occupancy_is_the_mean_of_several_reads(tmp_path):
    counts = iter([0, 100] + [0] * (OCCUPANCY_READS - 2))
    listed = compute_processes(Changing(tmp_path, lambda _: next(counts)), [Place(1, 100)], {})
    assert listed.rows[0].cores_utilization_percent == 100 / OCCUPANCY_READS


def test_a_process_that_ends_in_mid_read_is_dropped(tmp_path):
    def end(path):
        shutil.rmtree(tmp_path / PROCESSES[1:] / "7")
        return Host(str(tmp_path)).integer(path)

    assert compute_processes(Changing(tmp_path, end), [Place(1, 100)], {})[:2] == ([], None)
