"""Compares accelscope with gpustack-runtime 0.2.6 on the simulated DCMI.

Both read the same index, name, address, memory, utilization, temperature and power.
gpustack-runtime differs in three ways:

- It writes the id with spaces and without leading zeros. accelscope follows Huawei's exporter.
- Its health check calls a chip unhealthy after one corrected error. Huawei's exporter does not.
- It calculates used memory from v2's percentage, so 600 MiB of 64 GiB shows as 0.
"""

import pytest

from subprocesses import detected
from support import GIB, MIB, cards

pytestmark = pytest.mark.slow

DIE = "0ABC0001-00000002-F0000003-00400004-00000005"


def pairs(simulate, listed, env=None, **section):
    machine = simulate(ascend={"cards": listed, **section})
    theirs = sorted(detected(machine, "ascend", "libdcmi.so", env), key=lambda d: d["index"])
    return list(zip(cards(machine), theirs, strict=True))


@pytest.mark.parametrize(("api", "memory"), [("dcmi", "hbm"), ("dcmi", "ddr"), ("dcmiv2", "hbm")])
def test_identity_memory_and_load_agree(simulate, api, memory):
    busy = {"uuid": DIE, "processes": [{"memory_bytes": 3 * GIB, "sm_percent": 41}]}
    listed = [
        busy | {"card_id": 4, "logic_id": 1, "physical_id": 6, "memory_type": memory},
        {"card_id": 9, "logic_id": 0, "physical_id": 3, "address": "0002:c1:04.3"},
    ]
    for ours, theirs in pairs(simulate, listed, api=api):
        # It drops leading zeros and joins with spaces. We write the id as Huawei's exporter does.
        assert ours["id"] == "-".join(word.zfill(8) for word in theirs["uuid"].split())
        assert [ours["index"], ours["name"]] == [theirs["index"], theirs["name"]]
        assert ours["busAddress"] == theirs["appendix"]["bdf"]
        assert ours["temperatureCelsius"] == theirs["temperature"]
        assert ours["memoryTotalBytes"] == theirs["memory"] * MIB
        assert ours["memoryUsedBytes"] == theirs["memory_used"] * MIB
        assert ours["coresUtilizationPercent"] == theirs["cores_utilization"]
        assert ours["powerUsageWatts"] == theirs["power_used"] == 97.5


def test_it_calls_a_chip_unhealthy_for_a_corrected_error(simulate):
    """Huawei's exporter goes by the health call alone."""
    switch = {"GPUSTACK_RUNTIME_DETECT_NO_HEALTH_CHECK": "0"}
    ((ours, theirs),) = pairs(simulate, [{"ecc_corrected": 1}], switch)
    assert (ours["unhealthy"], theirs["memory_status"]) == (False, "unhealthy")


def test_it_multiplies_out_the_percentage_of_the_oldest_memory_call(simulate):
    given = {"memory_type": "ddr", "memory_used_bytes": 600 * MIB}
    ((ours, theirs),) = pairs(simulate, [given], missing=["*memory_info_v3"])
    assert (ours["memoryUsedBytes"], theirs["memory_used"]) == (None, 0)
