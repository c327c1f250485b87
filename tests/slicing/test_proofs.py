"""What preflight has measured, and how slices show it."""

import json
import shutil
from pathlib import Path

import pytest

import accelscope
from accelscope.slicing import proofs
from accelscope.slicing.paths import StatePaths
from support import cards, text, why

KEPT = Path(__file__).parent.parent / "data/proofs/version-1.json"
KEY = proofs.ProofKey("GPU-1", "580.65.06", "ab" * 32)
BOTH = {"memory": "preload", "cores": "preload"}


@pytest.fixture
def paths(tmp_path):
    return StatePaths(state_dir=str(tmp_path))


def test_a_file_of_version_1_opens_and_is_written_alike(paths):
    shutil.copy(KEPT, paths.proofs)
    assert proofs.read(paths) == {KEY: ("preload", "none")}
    proofs.store(paths, KEY, {"memory": "preload"})
    assert Path(paths.proofs).read_text() == KEPT.read_text()
    assert Path(paths.proofs).stat().st_mode & 0o777 == 0o644


def test_a_cap_that_was_not_measured_again_keeps_its_proof(paths):
    proofs.store(paths, KEY, BOTH)
    proofs.store(paths, KEY, {"memory": "none"})
    assert proofs.read(paths) == {KEY: ("none", "preload")}


def test_each_card_keeps_its_eight_newest_proofs(paths):
    proofs.store(paths, other := KEY._replace(accelerator="GPU-2"), BOTH)
    keys = [KEY._replace(driver_version=str(number)) for number in range(10)]
    for key in keys:
        proofs.store(paths, key, BOTH)
    assert list(proofs.read(paths)) == [other, *keys[2:]]


@pytest.mark.parametrize(
    "content", ["", "[]", '{"version": 1}', '{"version": 1, "proofs": [{}]}', "[" * 9999]
)
def test_a_damaged_file_is_named_and_the_next_run_replaces_it(paths, content):
    Path(paths.proofs).write_text(content)
    with pytest.raises(ValueError, match=r"proofs\.json is damaged"):
        proofs.read(paths)
    proofs.store(paths, KEY, BOTH)
    assert list(proofs.read(paths)) == [KEY]


def test_a_newer_file_is_left_alone(paths):
    Path(paths.proofs).write_text(content := '{"version": 2}')
    with pytest.raises(ValueError, match="newer accelscope"):
        proofs.store(paths, KEY, BOTH)
    assert Path(paths.proofs).read_text() == content


@pytest.mark.slow
def test_a_proof_lapses_with_the_driver_or_the_library(simulate, become, tmp_path):
    machine = become(simulate(live=True, nvidia={"cards": [{}, {}]}))
    paths = StatePaths(str(machine.root))
    library = shutil.copy(machine.preloads / "libvgpu.so", tmp_path)
    caps = ("--memory", "1GiB", "--cores", "25", "--preload-library", library)

    def listed():
        return [each["proven"] for card in cards(machine) for each in card["slices"]]

    def card():
        with accelscope.Monitor() as monitor:
            return monitor.sample().accelerators[0]

    assert "not proven" in text(machine, "slice", "create", "a", "--device", "0", *caps)
    text(machine, "slice", "create", "b", "--device", "1", *caps)
    assert text(machine).count("preload, compute unproven") == 2
    assert not proofs.is_pacing_proven(paths, card(), library)

    proofs.store(paths, proofs.key_of(card(), [library]), BOTH)
    both, neither = ({"memory": each, "cores": each} for each in (True, False))
    shown = json.loads(text(machine, "slice", "list", "--json"))["slices"]
    assert [each["proven"] for each in shown] == listed() == [both, neither]
    table = text(machine, "slice", "list")
    assert table.count("memory, compute") == table.count("compute unproven") == 1
    again = text(machine, "slice", "create", "c", "--device", "0", "--dry-run", *caps)
    assert "25%, enforced by a preload library" in again
    assert proofs.is_pacing_proven(paths, card(), library)

    version = machine.scenario["nvidia"]["driver_version"]
    for driver, expected in (("999.1", neither), (version, both)):
        machine.scenario["nvidia"]["driver_version"] = driver
        machine.update()
        assert listed()[0] == expected
    with open(library, "ab") as file:
        file.write(b"\0")
    assert listed()[0] == neither and not proofs.is_pacing_proven(paths, card(), library)

    Path(paths.proofs).write_text("{")
    assert why(cards(machine)[0]["slices"][0], "proven") == "invalid_data"
