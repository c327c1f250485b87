"""The parsers, and the sampling of a file that changes between reads."""

import shutil
import struct

from hypothesis import given
from hypothesis import strategies as st

from accelscope.host.files import Host
from accelscope.model.absent import Absent
from accelscope.vendors.amd.figures import clock_figures, health_figures
from accelscope.vendors.amd.metrics import LAYOUTS, parse_metrics
from accelscope.vendors.kfd.processes import OCCUPANCY_READS, PROCESSES, Place, compute_processes
from accelscope.vendors.kfd.topology import parse_properties
from drm.tree import write


@given(st.text())
def test_no_text_trips_a_parser(text):
    assert all(number >= 0 for number in parse_properties(text).values())
    assert "cores_clock_max_megahertz" in clock_figures("cores", text)
    assert isinstance(health_figures(text)["unhealthy"], Absent)


@given(st.dictionaries(st.from_regex("[a-z_]+", fullmatch=True), st.integers(0, 2**64 - 1)))
def test_properties_come_back_as_written(properties):
    assert parse_properties("".join(f"{k} {v}\n" for k, v in properties.items())) == properties


@given(st.sampled_from(sorted(LAYOUTS)), st.binary(max_size=8), st.integers(0, 400))
def test_a_table_is_read_only_if_it_is_whole(revision, pattern, length):
    size = LAYOUTS[revision].size
    content = (struct.pack("<HBB", size, *revision) + pattern * 400)[:length]
    assert isinstance(parse_metrics(content), Absent) == (len(content) < size)


def test_a_table_of_another_size_is_another_layout():
    assert parse_metrics(struct.pack("<HBB", 368, 1, 5) + bytes(364)).reason == "invalid_data"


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
