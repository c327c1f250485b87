"""A process's load is 0 only where the evidence supports that."""

import pytest

from support import GIB, cards, read, series, text, why

pytestmark = pytest.mark.slow

LOAD = "coresUtilizationPercent"
SERVER = {"pid": 700, "name": "nvidia-cuda-mps-server"}


def loads(simulate, card, vendor="nvidia", **section):
    (found,) = cards(simulate({vendor: {"cards": [card], **section}}))
    return [process[LOAD] for process in found["processes"]]


def test_a_busy_process_on_a_shared_card_may_have_only_an_old_sample(simulate):
    ages, shares = (0.7, 1.1, 8.1, 2.2, 9.2, 2.6, 7.8), [5, 5, 3, 3, 3, 9, 19]
    samples = [
        {"pid": 7001 + n, "age_seconds": age, "sm_percent": share}
        for n, (age, share) in enumerate(zip(ages, shares, strict=True))
    ]
    processes = [{"pid": 7001 + n} for n in range(8)]
    card = {"utilization_percent": 47, "processes": processes, "samples": samples}
    assert loads(simulate, card) == [*shares, 0]


def test_the_shares_of_the_drivers_ring_add_up(simulate):
    ring = [700] * 18 + [701] * 36 + [702] * 18
    processes = [{"pid": pid} for pid in (700, 701, 702, 703)]
    card = {"utilization_percent": 100, "processes": processes, "sample_ring": ring}
    assert loads(simulate, card) == [25, 50, 25, 0]


def test_a_card_of_ones_own_is_read_over_the_short_window(simulate):
    card = {"utilization_percent": 100, "processes": [{"pid": 700}]}
    (load,) = loads(simulate, card | {"sample_ring": [700] * 24 + [0] * 48})
    assert load == 100


def test_on_a_card_at_zero_an_old_sample_does_not_count(simulate):
    samples = [{"pid": 700, "age_seconds": 8, "sm_percent": 90}]
    assert loads(simulate, {"processes": [{"pid": 700}], "samples": samples}) == [0]


@pytest.mark.parametrize("vendor", ["nvidia", "thead"])
@pytest.mark.parametrize(
    ("busy", "shares", "expected"),
    [
        (100, [0], [None]),
        (3, [0, 0], [None, None]),
        (90, [4, 0], [4, None]),
        (90, [80, 0], [80, 0]),
    ],
)
def test_no_sample_is_zero_unless_the_card_contradicts_it(simulate, vendor, busy, shares, expected):
    card = {"utilization_percent": busy, "processes": [{"sm_percent": n} for n in shares]}
    assert loads(simulate, card, vendor) == expected


def test_mps_clients_are_never_held_idle_on_a_busy_card(simulate):
    clients = [
        {"lists": ["mps"], "sm_percent": 60, "user": "bob", "memory_bytes": 20 * GIB},
        {"lists": ["compute", "mps"], "sm_percent": 32, "user": "bob"},
    ]
    snapshot = read(simulate(nvidia={"cards": [{"processes": [SERVER, *clients]}]}), "--by", "user")
    server, *others = snapshot["accelerators"][0]["processes"]
    assert server[LOAD] == 92
    assert [why(client, LOAD) for client in others] == ["unsupported"] * 2
    assert why(snapshot["groups"][0], "idleMemoryBytes") == "unsupported"


def test_beside_a_busy_mps_server_any_process_may_be_a_client(simulate):
    card = {"processes": [SERVER | {"sm_percent": 92}, {"pid": 701}]}
    assert loads(simulate, card, missing=["*MPSCompute*"]) == [92, None]


def test_a_card_at_zero_proves_its_processes_idle_without_samples(simulate):
    given = [{"processes": [{}]}, {"processes": [{}], "encoder_percent": 40}]
    quiet, encoding = cards(simulate(nvidia={"cards": given, "missing": ["*Process*Utilization*"]}))
    assert quiet["processes"][0][LOAD] == 0
    assert why(quiet, "measuresProcessCores") == "no_symbol"
    assert why(encoding["processes"][0], LOAD) == "no_symbol"


def test_a_mig_instance_at_zero_proves_its_processes_idle(simulate):
    processes = [{"mig_slot": 0}, {"mig_slot": 1, "sm_percent": 63}]
    with series(
        simulate(nvidia={"cards": [{"mig_instances": [{}, {}], "processes": processes}]})
    ) as lines:
        line = lines.until(
            lambda line: any(p["activity"] for p in line["accelerators"][0]["partitions"] or ())
        )
    assert [process[LOAD] for process in line["accelerators"][0]["processes"]] == [0, None]


def test_the_table_never_says_that_nobody_uses_a_busy_card(simulate):
    table = text(simulate(nvidia={"cards": [{"utilization_percent": 97}]}))
    assert table.endswith("A card is busy, but its driver lists no process.\n")


@pytest.mark.parametrize(
    ("card", "section"),
    [
        ({"utilization_percent": 97}, {"faults": [{"symbol": "*UtilizationRates", "code": 999}]}),
        ({"decoder_percent": 80}, {}),
        ({"utilization_percent": 97, "samples": [{"pid": 700, "sm_percent": 0}]}, {}),
    ],
)
def test_a_zero_is_not_believed_while_the_card_may_be_working(simulate, card, section):
    assert loads(simulate, card | {"processes": [{"pid": 700}]}, **section) == [None]


def test_in_a_container_a_card_with_no_memory_in_use_has_no_process(simulate):
    machine = simulate(pid_namespace="nested", nvidia={"cards": [{"compute_mode": 3}]})
    assert text(machine, "query", "--query-compute-apps=pid", "--format=csv,noheader") == ""
    assert text(machine, "select").startswith("GPU-")
