import gzip
import io
import json
import os
import resource
import signal
import tracemalloc

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from accelscope.cli.table import status_text
from accelscope.sampling.recording import (
    Recording,
    RecordingError,
    demo,
    open_recording,
    packed,
    packed_header,
)
from accelscope.views.layout import Terminal
from support import ROOT, eventually, read, run, started, text, valid

VERSION_1 = ROOT / "tests/data/recordings/version-1.recording"
READING = demo().reading(0).to_dict()


def lines_of(path, *arguments):
    printed = text(None, "--replay", path, "--count", 10**6, *arguments)
    return [valid(json.loads(line)) for line in printed.splitlines()]


def stored(path):
    return [json.loads(line) for line in gzip.decompress(path.read_bytes()).splitlines()]


def test_what_was_recorded_is_replayed(simulate, tmp_path):
    done = run(simulate("lost-card"), "record", tmp_path / "r", "--count", 3, "--interval", 0.05)
    assert (done.returncode, done.stdout) == (0, "")
    header, *readings = stored(tmp_path / "r")
    assert (header["version"], len(readings)) == (1, 3)
    assert lines_of(tmp_path / "r") == [line | {"source": "recording"} for line in readings]
    assert text(None, "--replay", tmp_path / "r").startswith("REPLAY")


def assert_kept(old, new):
    if isinstance(old, dict):
        for key, value in old.items():
            assert_kept(value, new[key])
    elif isinstance(old, list):
        for pair in zip(old, new, strict=True):
            assert_kept(*pair)
    else:
        assert old == new


def test_a_version_1_recording_opens_whole():
    readings = [line | {"source": "recording"} for line in stored(VERSION_1)[1:]]
    assert len(readings) == 2
    assert_kept(readings, lines_of(VERSION_1))


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_a_signal_leaves_every_reading_so_far(simulate, tmp_path, number):
    path = tmp_path / "r"
    with started(simulate("idle"), "record", path, "--interval", 0.02) as process:
        eventually(lambda: path.exists() and path.read_bytes().count(b"\x1f\x8b\x08") > 3)
        process.send_signal(number)
        assert process.wait() == (0 if number == signal.SIGTERM else -9)
    assert len(lines_of(path)) >= 2


def test_a_full_disk_costs_the_last_reading_and_says_so(simulate, tmp_path):
    def small_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (5000, 5000))

    done = run(
        simulate("idle"), "record", tmp_path / "r", "--interval", 0.02, preexec_fn=small_disk
    )
    kept = len(stored(tmp_path / "r")) - 1
    assert (done.returncode, kept > 1) == (1, True)
    assert f"File too large; kept {kept} readings" in done.stderr


def test_an_existing_file_is_kept_unless_forced_and_a_mistake_never_costs_it(simulate, tmp_path):
    path, machine = tmp_path / "r", simulate("idle")
    path.write_text("precious")
    assert "--force replaces it" in run(machine, "record", path, "--count", 1).stderr
    assert run(machine, "record", path, "--force", "--device", 9).returncode == 2
    assert path.read_text() == "precious"
    text(machine, "record", path, "--count", 1, "--force")
    assert len(lines_of(path)) == 1


@settings(max_examples=60)
@given(st.floats(0, 1), st.integers(0, 40))
def test_a_file_cut_anywhere_keeps_its_whole_readings(share, zeros):
    start, one = packed_header(1) + packed(READING), packed(READING)
    kept = int(share * 3 * len(one))
    tail = (one * 3)[:kept] + bytes(zeros if kept % len(one) == 0 else 0)
    assert len(list(Recording(io.BytesIO(start + tail), "cut"))) == 1 + kept // len(one)


def test_damage_in_the_middle_costs_only_the_reading_that_it_struck(tmp_path):
    start, one = packed_header(1), packed(READING)
    flipped = one[:900] + bytes([one[900] ^ 0xFF]) + one[901:]
    for middle in (flipped, one[:900] + start):
        (tmp_path / "r").write_bytes(start + one + middle + one * 2)
        done = run(None, "--replay", tmp_path / "r", "--count", 9)
        assert (len(done.stdout.splitlines()), "damaged" in done.stderr) == (3, True)


@pytest.mark.parametrize("home", ["/opt/users/alice/x", "/home/Alice Smith/x", "alice/x"])
def test_redaction_leaves_no_path_of_the_users_own(simulate, tmp_path, home):
    text(
        simulate("idle"),
        "record",
        tmp_path / "r",
        "--count",
        1,
        "--redact",
        env={"COREX_HOME": home},
    )
    content = str(stored(tmp_path / "r")).lower()
    assert ("alice" in content, "smith" in content, "/opt/maca/lib" in content) == (
        False,
        False,
        True,
    )


def test_a_long_recording_is_never_held_in_memory(tmp_path):
    (tmp_path / "r").write_bytes(packed_header(1) + packed(READING) * 2000)
    tracemalloc.start()
    with open_recording(tmp_path / "r") as recording:
        assert recording.reading(1999) == recording.reading(0)
        assert recording.reading(2000) is None
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < os.path.getsize(tmp_path / "r") / 4


def test_unpacked_joined_and_printed_recordings_replay_too(simulate, tmp_path):
    path = tmp_path / "r"
    path.write_bytes(
        b"\xef\xbb\xbf" + gzip.decompress(VERSION_1.read_bytes()).replace(b"\n", b"\r\n")
    )
    assert lines_of(path) == lines_of(VERSION_1)
    path.write_bytes(VERSION_1.read_bytes() * 2)
    assert len(lines_of(path)) == 4
    path.write_text(text(simulate("idle"), "--count", 2).strip())
    assert len(lines_of(path)) == 2


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "not an accelscope recording"),
        (b"hello\n", "not an accelscope recording"),
        (packed({"format": "accelscope-recording", "version": 99}), "version 99"),
        (packed_header(1), "holds no reading"),
        (packed_header(1) + packed(READING | {"node": 5}), "reading 1 is damaged"),
        (packed_header(1) + b"garbage", "holds no reading"),
        (packed_header(1) + gzip.compress(bytes(65 << 20)), "over 64 MiB"),
    ],
    ids=["empty", "text", "newer", "header", "type", "garbage", "bomb"],
)
def test_a_bad_file_is_refused_with_its_cause(tmp_path, content, message):
    (tmp_path / "r").write_bytes(content)
    done = run(None, "--replay", tmp_path / "r")
    assert (done.returncode, done.stdout, message in done.stderr) == (1, "", True), done.stderr


ODD = st.sampled_from([None, -1, 0, 1e400, 10**30, True, "", "\x1b", [], [[]], {}, {"reason": 1}])


@given(st.sampled_from(sorted(READING["accelerators"][0])), ODD)
def test_an_edited_reading_is_refused_or_can_be_shown(key, value):

    edited = READING | {"accelerators": [READING["accelerators"][0] | {key: value}]}
    try:
        snapshot = Recording(io.BytesIO(packed(edited)), "edited").reading(0)
    except RecordingError as error:
        assert "reading 1 is damaged" in str(error)
    else:
        assert "\x1b" not in status_text(snapshot, Terminal(80, False, False), None, None, False)


def test_redaction_leaves_no_name_and_keeps_the_sums(simulate, tmp_path):
    machine = simulate("demo")
    machine.scenario["files"] = {"/home/bob/.local/share/docker/containers": "not a folder"}
    machine.scenario["nvidia"]["cards"][2]["processes"][0]["cgroup"] = f"/docker/{'ab' * 32}"
    machine.scenario["files"][f"/var/lib/docker/containers/{'ab' * 32}/config.v2.json"] = "{"
    machine.update()
    text(machine, "record", tmp_path / "r", "--count", 2, "--redact")
    content = gzip.decompress((tmp_path / "r").read_bytes()).decode()
    secrets = ("alice", "bob", "train", "chat-api", '"90412"', "gmx", "gpu-01", "1650000000000")
    assert [word for word in (*secrets, "search", "abababab", "python") if word in content] == []

    def sums(snapshot):
        return [group["memoryUsedBytes"] for group in snapshot["groups"]]

    for by in ("user", "pod", "container", "job"):
        assert sums(read(None, "--replay", tmp_path / "r", "--by", by)) == sums(
            read(machine, "--by", by)
        )


def test_the_demo_is_lively_mixed_and_labelled():
    recording = demo()
    readings = list(recording)
    assert recording.is_simulated
    assert len({card.manufacturer for card in readings[0].accelerators}) >= 4
    assert len({line.accelerators[0].power_usage_watts for line in readings}) > 10
