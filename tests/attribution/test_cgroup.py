import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from accelscope.attribution.cgroup import NOWHERE, parse_cgroup
from support import ROOT, cards

CASES = json.loads((ROOT / "tests/data/cgroup-cases.json").read_text())
CASES = CASES["cases"] if isinstance(CASES, dict) else CASES
ID, UID = "ab" * 32, "cdc41290-4c33-4e47-be33-1730d6db5c14"


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["about"][:50])
def test_cases_read_the_same_in_any_line_order_or_ending(case):
    lines = case["cgroup"].splitlines()
    for text in (case["cgroup"], "\r\n".join(lines), "\n".join(reversed(lines))):
        place = parse_cgroup(text)
        assert {key: getattr(place, key) for key in case["expect"]} == case["expect"]


def test_every_case_reaches_the_snapshot(simulate):
    processes = [{"cgroup": case["cgroup"]} for case in CASES]
    (card,) = cards(simulate(nvidia={"cards": [{"processes": processes}]}))
    keys = ("runtime", "containerId", "podUid", "slurmJob")
    for case, process in zip(CASES, card["processes"], strict=True):
        assert "owner" not in process["absent"]
        owner = process["owner"] or dict.fromkeys(keys)
        assert [owner[key] for key in keys] == list(case["expect"].values())


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        (f"/docker/{ID}/kubepods/pod{UID}/{'cd' * 32}", (None, "cd" * 32, UID, None)),
        (f"/docker/{ID}/sub/{'cd' * 32}", ("docker", ID, None, None)),
        (f"/libpod_parent/libpod-{ID} (deleted)", ("podman", ID, None, None)),
        (f"/system.slice/nerdctl-{ID}.scope", ("containerd", ID, None, None)),
        (f"/../{ID}", (None, ID, None, None)),
        (f"/slurm_n1/uid_0/job_7/step_0/libpod-{ID}", ("podman", ID, None, "7")),
        ("/../../job_12/step_0", (None, None, None, "12")),
        ("/user.slice/job_12", (None, None, None, None)),
        ("/lxc.monitor.box", (None, None, None, None)),
        (f"/docker/{ID[:-1]}", (None, None, None, None)),
        (f"/system.slice/docker-{ID}0.scope", (None, None, None, None)),
        (f"/machine.slice/machine-libpod_pod_{ID}.slice", (None, None, None, None)),
    ],
)
def test_further_paths(path, expected):
    assert parse_cgroup(f"0::{path}\n")[:4] == expected


@pytest.mark.slow
@given(st.text())
def test_any_text_parses(text):
    assert parse_cgroup(text).container_id is None or "lxc" in text


@given(st.lists(st.text("abcdefgh.-_:", min_size=3), max_size=4))
def test_ordinary_folders_neither_make_nor_hide_a_container(folders):
    path = "/".join(folders)
    assert parse_cgroup(f"0::/{path}") == NOWHERE
    assert parse_cgroup(f"0::/{path}/docker-{ID}.scope/{path}")[:2] == ("docker", ID)
