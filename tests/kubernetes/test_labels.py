import re
import time

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

import accelscope
from accelscope.kubernetes.appraisals import report_of
from accelscope.kubernetes.labels import label_value, node_labels
from accelscope.model.units import epoch_seconds
from accelscope.preflight.results import QUOTA, PreflightReport, PreflightRow, save_results
from accelscope.reports import generate_key, load_public_keys, trusted_cards
from kubelets import plugin
from reports.samples import PUBLIC, card, write_run
from support import GIB, eventually

pytestmark = pytest.mark.slow

VALID = r"[A-Za-z0-9]([A-Za-z0-9_.-]{0,61}[A-Za-z0-9])?"


def labels_in(path):
    lines = path.read_text().splitlines()[1:] if path.exists() else []
    pairs = dict(line.removeprefix("accelscope.io/").split("=") for line in lines)
    assert all(re.fullmatch(VALID, word) for pair in pairs.items() for word in pair)
    return pairs


@given(st.text() | st.text("a-_. (é\n=", min_size=60))
@example("-" * 70)
@example("\udc80")
def test_any_name_gives_a_valid_value(name):
    value = label_value(name)
    assert re.fullmatch(VALID, value) if name.strip() else value == ""


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("NVIDIA H100 80GB HBM3", "NVIDIA-H100-80GB-HBM3"),
        ("Intel(R) Arc™ A770 (rev 08)", "Intel-Arc-A770-rev-08"),
        ("Radéon\nx=1", "Radeon-x-1"),
    ],
)
def test_a_name_stays_readable(name, value):
    assert label_value(name) == value


def test_names_that_cannot_be_kept_whole_stay_apart():
    names = ["曦云", "智铠", *(f"{'x' * 40}{n}{'y' * 40} 80GB" for n in (1, 2))]
    values = list(map(label_value, names))
    assert len(set(values)) == 4 and values[3].endswith("y-80GB")


def test_labels_describe_the_cards_that_a_pod_can_get(simulate, kubelet, tmp_path):
    cards = [{"name": "A (x)"}, {"name": "B", "memory_total_bytes": 40 * GIB}, {"lost": True}]
    machine = simulate(live=True, nvidia={"cards": cards}, iluvatar={"cards": [{"name": ""}]})
    path, state = tmp_path / "labels", tmp_path / "state"
    state.mkdir()
    (state / "preflight.json").write_text("{")
    with plugin(machine, kubelet, "--labels-file", path, "--state-dir", state) as agent:
        eventually(lambda: {"nvidia.count", "iluvatar.count"} <= labels_in(path).keys())
        eventually(lambda: labels_in(path)["nvidia.count"] == "2")
        before = labels_in(path)
        row = PreflightRow("nvidia", "GPU-1", QUOTA, "ok", "measured", "", {})
        save_results(str(state), PreflightReport("n", "2026-01-31T12:00:00Z", (row,)), True)
        machine.scenario["nvidia"]["cards"][1]["lost"] = True
        machine.update()
        eventually(lambda: labels_in(path)["nvidia.count"] == "1")
        eventually(lambda: labels_in(path).get("nvidia.preflight-depth") == "measured")
    assert {name: value for name, value in before.items() if not name.startswith("iluvatar")} == {
        "manufacturer": "mixed",
        "nvidia.present": "true",
        "nvidia.product": "mixed",
        "nvidia.count": "2",
        "nvidia.memory-mib": "40960",
        "nvidia.driver": "580.95.05",
    }
    assert labels_in(path)["nvidia.product"] == "A-x"
    assert agent.logged("there is no label for preflight")
    expiry = path.read_text().splitlines()[0].removeprefix("# +expiry-time=")
    assert time.time() < epoch_seconds(expiry.replace("Z", ".000Z")) <= time.time() + 3600


def test_only_trusted_reports_of_these_very_cards_give_labels(simulate, kubelet, tmp_path):
    machine = simulate(live=True, nvidia={"cards": [{}, {}]}, iluvatar={"cards": [{}]})
    first, second, other = (c for m in ("nvidia", "iluvatar") for c in machine.scenario[m]["cards"])
    measured = [
        card(first["address"], {"Bf16": 700.9, "Fp32": 50.0}, uuid=first["uuid"]),
        card(second["address"], {"Bf16": 650.9}, usable_bytes=70 * GIB),
        card(other["address"], uuid="GPU-that-was-in-this-slot"),
    ]
    write_run(tmp_path / "reports/ours", cards=measured, hostname="gpu-01")
    generate_key(str(tmp_path / "stranger"))
    boast = card(other["address"], uuid=other["uuid"])
    write_run(tmp_path / "reports/theirs", tmp_path / "stranger", [boast], hostname="gpu-01")
    path = tmp_path / "labels"
    flags = ["--labels-file", path, "--reports", tmp_path / "reports", "--trust", PUBLIC]
    with plugin(machine, kubelet, *flags) as agent:
        eventually(lambda: labels_in(path).get("nvidia.count") == "2")
        eventually(lambda: "iluvatar.count" in labels_in(path))
    assert {k: v for k, v in labels_in(path).items() if re.search("tops|usable|read", k)} == {
        "nvidia.tops-bf16": "650",
        "nvidia.usable-memory-mib": "71680",
        "nvidia.memory-read-gb-per-second": "3100",
    }
    assert agent.logged("gives no label") and agent.logged("iluvatar has no measured label")


LOOP, MEMORY = {"engine": {"name": "vulkan"}}, {"usable-memory-mib", "memory-read-gb-per-second"}


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        ({}, {"engine": {"name": "torch"}}, {"tops-fp8e4m3", *MEMORY}),
        (LOOP, {"engine": {"name": "cuda"}}, {"fma-tops-fp8e4m3", *MEMORY}),
        ({}, LOOP, MEMORY),
        ({}, {"derived": ["throughput.Fp8E4M3"]}, MEMORY),
        ({}, {"failures": ["a wrong product"]}, set()),
    ],
)
def test_a_measured_label_means_the_same_of_every_card(
    simulate, become, tmp_path, first, second, expected
):
    become(simulate(live=True, nvidia={"cards": [{}, {}]}))
    cards = accelscope.snapshot(timeout=60).accelerators
    measured = [
        card(each.bus_address, {"Fp8E4M3": 700.0}, each.id, evidence=evidence)
        for each, evidence in zip(cards, (first, second), strict=True)
    ]
    write_run(tmp_path / "reports", cards=measured)
    reports = trusted_cards([tmp_path / "reports"], load_public_keys([PUBLIC])).cards
    labels = node_labels(cards, (), lambda each: report_of(each, "node", reports))
    added = labels.keys() - node_labels(cards, (), lambda _: None).keys()
    assert {name.removeprefix("accelscope.io/nvidia.") for name in added} == expected


def test_labels_that_cannot_be_written_stop_nothing(simulate, kubelet, tmp_path):
    path = tmp_path / "later/labels"
    machine = simulate(live=True, nvidia={"cards": [{}]})
    with plugin(machine, kubelet, "--labels-file", path) as agent:
        kubelet.wait_for("nvidia", 1)
        eventually(lambda: agent.logged("the labels are not written"))
        path.parent.mkdir()
        assert eventually(lambda: labels_in(path))["manufacturer"] == "nvidia"
