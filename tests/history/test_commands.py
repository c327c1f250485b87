"""`usage`, `--at` and `--idle` on files and recordings, as their user sees them."""

import csv
import io
import json
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from accelscope.cli.main import main
from accelscope.history.answers import UsageReport, UsageRow
from accelscope.history.merge import merged_usage
from accelscope.model.absent import Absent
from accelscope.model.units import GIB, utc_text
from accelscope.sampling.recording import packed, packed_header
from accelscope.views.usage import usage_csv
from history.readings import HOUR, T0, UNSUPPORTED, card, job, process, reading, unread, write
from support import valid

STEP = 300
NOTEBOOK = process("alice", load=0, memory=2 * GIB, pid=1)


def night():
    """Three hours. A notebook idles, and a large job works until it pauses for the last reading."""
    for second in range(0, 3 * HOUR + 1, STEP):
        load = 80 if second < 3 * HOUR else 0
        training = process("bob", load, 70 * GIB, pid=2, owner=job(77))
        yield reading(second, card(NOTEBOOK), card(training, index=1, power=400), card(index=2))


def at(second):
    return utc_text(T0 + second)


def recording(path, snapshots):
    path.write_bytes(packed_header(STEP) + b"".join(packed(each.to_dict()) for each in snapshots))
    return path


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("night")
    write(folder / "history.sqlite", night(), STEP)
    return {"--history": folder / "history.sqlite", "--replay": recording(folder / "rec", night())}


@pytest.fixture(params=["--history", pytest.param("--replay", marks=pytest.mark.slow)])
def source(request, files):
    return request.param, files[request.param]


@pytest.fixture
def ask(capsys):
    def run(*arguments, status=0):
        assert main(list(map(str, arguments))) == status, capsys.readouterr()
        return capsys.readouterr()

    return run


def rows_of(printed):
    return {row["name"]: row for row in json.loads(printed.out)["rows"]}


def processes_of(printed):
    cards = valid(json.loads(printed.out))["accelerators"]
    return {p["user"]: p["idleSeconds"] for each in cards for p in each["processes"]}


def test_the_table_the_json_and_the_csv_give_the_same_sums(ask, source):
    usage = ("usage", *source, "--since", at(0), "--until", at(2 * HOUR))
    document = json.loads(ask(*usage, "--json").out)
    assert (document["since"], document["until"], document["by"]) == (at(0), at(2 * HOUR), "user")
    assert (document["schema"], document["unobservedSeconds"]) == (1, 0)
    keys = ("heldSeconds", "busySeconds", "idleSeconds", "peakMemoryBytes", "energyJoules")
    expected = {"alice": [7200, 0, 7200, 2 * GIB, 720e3], "bob": [7200, 5760, 0, 70 * GIB, 2880e3]}
    from_json = {row["name"]: [row[key] for key in keys] for row in document["rows"]}
    lines = csv.DictReader(io.StringIO(ask(*usage, "--csv").out))
    from_csv = {row["name"]: [row[key] and float(row[key]) for key in keys] for row in lines}
    for found in (from_json, from_csv):
        assert found.pop("(unused)")[-1] == 720e3
        assert found == expected
    table = [line.split() for line in ask(*usage).out.splitlines()]
    assert ["bob", "2.00", "1.60", "0.00", "70.0", "GiB", "0.80"] in table
    assert ["total", "4.00", "1.60", "2.00", "1.20"] in table


def test_usage_is_summed_by_job_and_by_card(ask, source):
    usage = ("usage", *source, "--since", at(0), "--json", "--by")
    assert set(rows_of(ask(*usage, "job"))) == {"77", "(none)", "(unused)"}
    assert set(rows_of(ask(*usage, "card"))) == {"card-0", "card-1", "card-2"}


def test_the_default_is_a_whole_recording_and_otherwise_30_days(ask, files):
    whole = ask("usage", "--json", "--replay", files["--replay"])
    assert rows_of(whole)["alice"]["heldSeconds"] == 3 * HOUR
    month = ("usage", "--json", "--history", files["--history"], "--until")
    assert rows_of(ask(*month, at(30 * 24 * HOUR + HOUR)))["alice"]["heldSeconds"] == 2 * HOUR


def test_a_period_with_no_reading_says_what_the_history_covers(ask, source):
    usage = ("usage", *source, "--since", at(9 * HOUR), "--until", at(10 * HOUR))
    assert "has no data in this period. It runs from" in ask(*usage).out
    assert "has no data" in ask(*usage, "--csv").err


def test_a_history_that_is_shorter_than_the_period_says_so(ask, files):
    usage = ("usage", "--history", files["--history"], "--since", at(-HOUR), "--until")
    assert "The history begins at 202" in ask(*usage, at(HOUR)).out
    assert "ends at" not in ask(*usage, at(HOUR)).out
    assert "ends at" in " ".join(ask(*usage, at(9 * HOUR)).out.split())


def test_what_was_not_measured_is_empty_or_marked_and_never_zero(ask, tmp_path):
    blind = card(process("carol", load=UNSUPPORTED), load=UNSUPPORTED, power=UNSUPPORTED)
    path = recording(tmp_path / "rec", [reading(s, blind, unread(1)) for s in range(0, 901, STEP)])
    (row,) = csv.DictReader(io.StringIO(ask("usage", "--replay", path, "--csv").out))
    assert (row["heldSeconds"], row["busySeconds"], row["energyJoules"]) == ("900", "", "")
    assert "energyJoules is absent (unsupported)" in row["notes"]
    table = ask("usage", "--replay", path).out
    assert table.count("n/a") == 3
    assert "Not observed, and charged to nobody: 0.25 card-hours." in table


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ("usage --json --csv --demo", 2, "--json and --csv exclude each other"),
        ("usage --since 1h --until 2h --demo", 2, "is not before --until"),
        ("usage --since 2999-01-01 --demo", 2, "is not before now"),
        ("usage --since lately", 2, "--since: 'lately' is not a time such as"),
        ("usage --history a --replay b", 2, "--history and --replay exclude each other"),
        ("usage --history /no/such/file", 1, "cannot read /no/such/file"),
        ("usage --nodes /no/such/file", 1, "the nodes file /no/such/file"),
        ("--idle 2w", 2, "--idle: '2w' is not"),
        ("--at 1h --history /no/such/file", 1, "cannot read /no/such/file"),
    ],
)
def test_a_wrong_question_gets_its_cause(ask, arguments, status, message):
    printed = ask(*arguments.split(), status=status)
    assert message in printed.err
    assert printed.out == ""


def test_with_no_source_the_machines_history_is_found(ask, files, tmp_path):
    usage = ("usage", "--json", "--since", at(0), "--host-root", tmp_path)
    assert "`accelscope serve` keeps one" in ask(*usage, status=1).err
    assert "bob" in rows_of(ask(*usage, "--state-dir", files["--history"].parent))


def test_a_flag_wins_over_another_source_in_the_environment(ask, files, monkeypatch):
    monkeypatch.setenv("ACCELSCOPE_NODES", "/no/such/file")
    assert "bob" in rows_of(ask("usage", "--json", "--replay", files["--replay"]))


def test_at_shows_the_machine_as_it_was(ask, source):
    printed = ask(*source, "--at", at(HOUR + 20), "--json")
    snapshot = json.loads(printed.out)
    assert (snapshot["source"], snapshot["timestamp"]) == ("history", at(HOUR))
    assert processes_of(printed) == {"alice": HOUR, "bob": 0}
    table = ask(*source, "--at", at(HOUR), "--device", "1").out
    assert table.startswith("HISTORY")
    assert "job 77" in table
    assert "alice" not in table
    lines = ask(*source, "--at", at(HOUR), "--count", 3).out.splitlines()
    assert [json.loads(line)["timestamp"] for line in lines] == [
        at(HOUR + n * STEP) for n in range(3)
    ]


def test_a_time_with_no_reading_names_the_nearest(ask, source):
    printed = ask(*source, "--at", at(9 * HOUR), status=1)
    assert f"the nearest one is at {at(3 * HOUR)}" in printed.err
    assert printed.out == ""


def test_idle_leaves_out_a_pause_and_ranks_by_duration(ask, source):
    last = (*source, "--at", at(3 * HOUR))
    assert processes_of(ask(*last, "--idle", "2h", "--json")) == {"alice": 3 * HOUR}
    assert "No matching process has been idle" in ask(*last, "--idle", "4h").out
    for by in ((), ("--by", "user")):
        table = ask(*last, "--idle", "1s", *by).out
        assert table.index("alice") < table.index("3h00m") < table.index("bob")
    groups = json.loads(ask(*last, "--by", "user", "--json").out)["groups"]
    assert {group["name"]: group["idleSeconds"] for group in groups}["alice"] == 3 * HOUR


def test_idle_on_a_recording_or_a_closed_history_judges_its_last_reading(ask, source, tmp_path):
    printed = ask(*source, "--idle", "2h", "--json", "--host-root", tmp_path)
    assert processes_of(printed) == {"alice": 3 * HOUR}


def test_a_process_that_cannot_be_timed_makes_the_idle_list_incomplete(ask, tmp_path):
    blind = card(process(load=UNSUPPORTED), load=UNSUPPORTED)
    path = recording(tmp_path / "rec", [reading(0, blind), reading(STEP, blind)])
    (shown,) = json.loads(ask("--replay", path, "--idle", "1s", "--json").out)["accelerators"]
    assert shown["processes"] == []
    assert "idle time is unknown" in shown["processesIncomplete"]["detail"]


def report(*rows, by="user", since=0):
    return UsageReport(at(since), at(HOUR), by, 10, 20, rows)


@pytest.mark.slow
@given(st.text() | st.text("=+-@;,\"' \t\r\n\uff1da1"))
def test_no_name_becomes_a_formula_or_another_row(name):
    text = usage_csv(report(UsageRow(name, 1, 1, 0, 5, 1)))
    _, row = csv.reader(io.StringIO(text))
    assert row[1:] == ["1", "1", "0", "5", "1", ""]
    assert text.count("\n") == 2
    as_semicolons = [cell for line in csv.reader(io.StringIO(text), delimiter=";") for cell in line]
    for cell in (row[0], *as_semicolons):
        assert not cell.lstrip().startswith((*"=+-@\uff1d",))


def test_nodes_add_up_and_a_peak_is_that_of_one_node():
    east = report(UsageRow("alice", 10, 5, 1, 7, 100), UsageRow("bob", 1, 1, 0, 1, UNSUPPORTED))
    west = report(UsageRow("alice", 20, 6, 2, 3, UNSUPPORTED), since=60)
    merged = merged_usage({"east": east, "west": west})
    alice = UsageRow("alice", 30, 11, 3, 7, 100, energy_incomplete=UNSUPPORTED)
    assert merged == replace(
        east, unobserved_seconds=20, unused_seconds=40, rows=(alice, east.rows[1])
    )


def test_like_cards_of_two_nodes_stay_apart():
    like = report(UsageRow("amd-0000:03:00.0", 10, 5, 1, 7, 100), by="card")
    names = [row.name for row in merged_usage({"east": like, "west": like}).rows]
    assert names == ["east/amd-0000:03:00.0", "west/amd-0000:03:00.0"]


_AMOUNTS = st.integers(0, 10**9)
_FIGURES = _AMOUNTS | st.just(UNSUPPORTED)
_ROWS = st.builds(UsageRow, st.sampled_from("abc"), _AMOUNTS, *[_FIGURES] * 4)


@pytest.mark.slow
@given(st.lists(st.lists(_ROWS, max_size=3), min_size=1, max_size=4))
def test_a_sum_over_nodes_loses_nothing_and_marks_what_is_missing(nodes):
    merged = merged_usage({str(n): report(*rows) for n, rows in enumerate(nodes)}).rows
    parts = [row for rows in nodes for row in rows]

    def energy(rows):
        return sum(r.energy_joules for r in rows if not isinstance(r.energy_joules, Absent))

    def doubted(rows):
        return {r.name for r in rows if r.energy_incomplete or isinstance(r.energy_joules, Absent)}

    assert sum(row.held_seconds for row in merged) == sum(row.held_seconds for row in parts)
    assert (energy(merged), doubted(merged)) == (energy(parts), doubted(parts))
