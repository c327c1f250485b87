"""The text of /metrics: its numbers, and the labels that are kept between snapshots."""

import math
from dataclasses import replace

import pytest
from prometheus_client.parser import text_string_to_metric_families

from accelscope.agent.cache import SnapshotCache
from accelscope.agent.metrics import Family, MetricSet
from accelscope.agent.responses import ExportOptions
from accelscope.model.absent import Absent, Reason
from accelscope.model.snapshot import Owner
from accelscope.model.units import MIB
from accelscope.sampling.recording import demo


def samples(text, name):
    families = text_string_to_metric_families(text.decode())
    return [sample for family in families for sample in family.samples if sample.name == name]


@pytest.mark.parametrize("value", [0, True, -3, 0.07, 1e-12, 2**53, 10**20, math.inf, -math.inf])
def test_a_number_reads_back_unchanged(value):
    page = MetricSet()
    page.add(Family("number", "A number"), {}, value)
    assert [sample.value for sample in samples(page.text(), "number")] == [value]


@pytest.mark.parametrize("prefix", ["accelscope_workload_", "accelscope_instance_"])
def test_each_scrape_has_its_own_snapshots_figures_and_labels(prefix):
    snapshot = next(iter(demo()))
    card = snapshot.accelerators[0]
    cache = SnapshotCache(ExportOptions((), 1000, False, False), 1, lambda: 0)

    def scrape(pod, mib, index):
        owner = Owner("containerd", "a" * 64, "uid", "ml", pod, "main", None, None)
        process = replace(card.processes[0], owner=owner, memory_used_bytes=mib * MIB, slice=None)
        now = replace(card, index=index, processes=(process,), slices=(), processes_incomplete=None)
        cache.publish(replace(snapshot, accelerators=(now,)), 0)
        (sample,) = samples(cache.current().metrics.plain, f"{prefix}memory_used_bytes")
        return sample.labels.get("pod"), sample.value / MIB, sample.labels["index"]

    assert scrape(Absent(Reason.PERMISSION, "hidden"), 1, 0) == (None, 1, "0")
    assert scrape("a", 1, 0) == ("a", 1, "0")
    assert scrape("a", 2, 0) == ("a", 2, "0")
    assert scrape("a", 2, 1) == ("a", 2, "1")
