"""Each allocation family by each route, against a probe on the host under a stand-in library."""

import pytest

from accelscope.preflight import limit_checks
from accelscope.preflight.family_checks import check_families
from accelscope.probe.client import ProbeRate, on_host
from accelscope.vendors.common.compute import runtime_of
from preflight.runs import MEASURED
from support import GIB, MIB, PATIENCE

CAP = 2 * GIB


def capped(machine, vendor):
    if vendor == "amd":
        names = {"VROCM_DEVICE_MEMORY_LIMIT_0": "2048", "VROCM_LEDGER_PATH": f"{machine.folder}/l"}
        return names | {"LD_PRELOAD": f"{machine.preloads}/libvrocm.so"}
    return {
        "LD_PRELOAD": f"{machine.preloads}/libvgpu.so",
        "CUDA_DEVICE_MEMORY_LIMIT_0": "2g",
        "CUDA_DEVICE_SM_LIMIT": "25",
        "CUDA_DEVICE_MEMORY_SHARED_CACHE": f"{machine.folder}/cache",
    }


def checked(simulate, vendor, free_bytes=8 * GIB, **section):
    machine = simulate({"live": True, vendor: {"cards": [{}], **section}})
    with on_host(vendor, machine.env | capped(machine, vendor), PATIENCE) as probe:
        probe.open()
        first = limit_checks.check_quota(probe, runtime_of(vendor), CAP, lambda: 8 * GIB)
        finding = check_families(first, probe, False, lambda: free_bytes)
        assert [use.memory_bytes for use in machine.uses()] == [CAP // 2]
    return finding


def with_result(finding, result):
    rows = finding.evidence["families"]
    return {(row["family"], row["route"]) for row in rows if row["result"] == result}


@pytest.mark.slow
@pytest.mark.parametrize(("vendor", "families", "ways"), [("nvidia", 10, 26), ("amd", 16, 32)])
def test_a_library_that_counts_everything_holds_every_family(simulate, vendor, families, ways):
    finding = checked(simulate, vendor)
    assert finding[:2] == MEASURED, finding.detail
    assert len(with_result(finding, "held")) == ways
    assert finding.detail.endswith(f"{families} allocation families are held")
    assert finding.evidence["familyBytes"] == 256 * MIB


@pytest.mark.slow
def test_the_families_that_pass_the_cap_fail_the_row_by_name(simulate):
    finding = checked(simulate, "nvidia", slice_faults=["preload_has_gaps"])
    assert finding[:2] == ("unavailable", "measured")
    assert finding.detail.partition(" given by ")[2].split("), ") == [
        "async (cuMemAllocAsync_ptsz, direct-per-thread and lookup-per-thread",
        "pool (cuMemAllocFromPoolAsync",
        "graph (cuGraphAddMemAllocNode",
        "array (cuArrayCreate_v2",
        "array-3d (cuArray3DCreate_v2",
        "mipmapped (cuMipmappedArrayCreate)",
    ]


@pytest.mark.slow
def test_a_family_that_the_driver_lacks_is_absent_with_the_reason(simulate):
    fault = {"symbol": "cuMemCreate", "action": "return", "code": 801}
    finding = checked(simulate, "nvidia", missing=["cuGraphAddMemAllocNode"], faults=[fault])
    assert finding[:2] == MEASURED
    assert {family for family, _ in with_result(finding, "absent")} == {"virtual", "graph"}
    assert "8 allocation families are held" in finding.detail
    assert "not tried: virtual (cuMemCreate returned 801), graph (" in finding.detail


@pytest.mark.slow
def test_a_refusal_on_a_full_card_proves_nothing(simulate):
    assert checked(simulate, "nvidia", free_bytes=MIB)[:2] == ("ok", "simulated")


def test_graph_launches_that_pass_the_limit_fail_the_row():
    whole = ProbeRate("ptx", 100, 100)
    assert limit_checks.check_compute_limit(ProbeRate("ptx", 50, 52), 50, whole)[:2] == MEASURED
    finding = limit_checks.check_compute_limit(ProbeRate("ptx", 50, 99), 50, whole)
    assert finding.state == "unavailable" and "at 99% by graph launches" in finding.detail
    finding = limit_checks.check_compute_limit(ProbeRate("ptx", 50, "there are none"), 50, whole)
    assert finding[:2] == MEASURED and finding.evidence["graphAbsent"] == "there are none"
