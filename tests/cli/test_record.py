import gzip
import io
import json
import os
import resource
import signal
import stat
import tracemalloc

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from accelscope.sampling.recording import (
    Recording,
    RecordingError,
    demo,
    open_recording,
    packed,
    packed_header,
)
from accelscope.views.layout import Terminal
from accelscope.views.status import status_text
from support import ROOT, eventually, need, read, run, started, text, valid

pytestmark = pytest.mark.slow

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
    small = READING | {"accelerators": READING["accelerators"][:1]}
    (tmp_path / "r").write_bytes(packed_header(1) + packed(small) * 400)
    tracemalloc.start()
    with open_recording(tmp_path / "r") as recording:
        assert recording.reading(9) == recording.reading(0)
        early = tracemalloc.get_traced_memory()[1]
        assert recording.reading(399) == recording.reading(0)
        assert recording.reading(400) is None
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak - early < os.path.getsize(tmp_path / "r") / 4


@settings(max_examples=60)
@given(
    st.integers(0, 3),
    st.floats(0.001, 0.999),
    st.sampled_from([b"", b"\n", b"\r\n", bytes(300_000), b"\xff\n"]),
)
def test_plain_lines_go_on_past_a_cut_one(position, share, after_cut):
    lines = [json.dumps(READING | {"node": str(n)}).encode() + b"\n" for n in range(4)]
    lines[position] = lines[position][: int(share * len(lines[position]))] + after_cut
    recording = Recording(io.BytesIO(b"".join(lines)), "cut")
    kept = [str(n) for n in range(4) if n != position]
    assert ([each.node for each in recording], recording.is_damaged) == (kept, True)
    assert [recording.reading(n).node for n in (2, 1, 0)] == kept[::-1]


@pytest.mark.parametrize("unpack", [bytes, gzip.decompress])
def test_a_reading_that_does_not_fit_the_model_costs_only_itself(tmp_path, unpack):
    parts = [packed_header(1), *map(packed, (READING, READING | {"node": 5}, [], READING))]
    (tmp_path / "r").write_bytes(unpack(b"".join(parts)))
    done = run(None, "--replay", tmp_path / "r", "--count", 9)
    assert (len(done.stdout.splitlines()), "damaged" in done.stderr) == (2, True)


def test_whole_numbers_may_be_written_with_a_point():
    pointed = json.loads(json.dumps(READING), parse_int=float)
    snapshot = Recording(io.BytesIO(packed(pointed)), "pointed").reading(0)
    assert snapshot == demo().reading(0)
    assert repr(snapshot.accelerators[0].index) == "0"


def test_a_damaged_header_costs_no_reading():
    recording = Recording(io.BytesIO(packed_header(1)[:30] + packed(READING) * 2), "cut")
    assert (len(list(recording)), recording.is_damaged) == (2, True)


@pytest.mark.parametrize("is_old", [False, True])
def test_command_lines_need_a_flag_and_the_file_is_private(simulate, tmp_path, is_old):
    path, machine = tmp_path / "r", simulate("demo")
    command = read(machine)["accelerators"][0]["processes"][0]["command"]
    for flags in ([], ["--show-commands"], ["--show-commands", "--redact"]):
        path.unlink(missing_ok=True)
        if is_old:
            path.write_text("an older recording, longer than the new one " * 1000)
            path.chmod(0o644)
        text(machine, "record", path, "--count", 1, "--force", *flags, umask=0)
        assert stat.S_IMODE(path.stat().st_mode) == 0o600
        assert (command in str(stored(path))) == (flags == ["--show-commands"])
        assert len(lines_of(path)) == 1


def test_command_lines_never_go_into_another_users_file(simulate, tmp_path):
    need(root=True)
    (path := tmp_path / "r").touch()
    os.chown(path, 12345, 12345)
    done = run(simulate("idle"), "record", path, "--count", 1, "--show-commands")
    assert (done.returncode, "another user" in done.stderr, path.read_bytes()) == (1, True, b"")


@pytest.mark.parametrize("flags", [[], ["--force"]])
def test_a_second_run_on_one_file_is_refused(simulate, tmp_path, flags):
    path, machine = tmp_path / "r", simulate("idle")
    with started(machine, "record", path, "--interval", 0.05) as first:
        eventually(lambda: path.exists() and path.stat().st_size)
        second = run(machine, "record", path, "--count", 1, *flags)
        first.terminate()
        assert (first.wait(), second.returncode) == (0, 1)
        assert "another run is recording" in second.stderr
        assert f"recorded {len(lines_of(path))} reading" in first.stderr.read()


@pytest.mark.parametrize("harm", [os.unlink, lambda path: os.truncate(path, 0)])
def test_a_file_that_is_lost_during_the_run_is_no_success(simulate, tmp_path, harm):
    path = tmp_path / "r"
    with started(simulate("idle"), "record", path, "--interval", 60) as process:
        eventually(lambda: path.exists() and path.stat().st_size)
        harm(path)
        process.terminate()
        assert (process.wait(), "deleted or changed" in process.stderr.read()) == (1, True)


def test_a_mistake_leaves_no_empty_file(simulate, tmp_path):
    assert run(simulate("idle"), "record", tmp_path / "r", "--device", 9).returncode == 2
    assert not (tmp_path / "r").exists()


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
        ("{}\n".encode("utf-16"), "UTF-16"),
        (packed_header(1) + b"garbage", "holds no reading"),
        (packed_header(1) + gzip.compress(bytes(65 << 20)), "limit of 64 MiB"),
    ],
    ids=["empty", "text", "newer", "header", "type", "utf-16", "garbage", "bomb"],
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
