"""Which statuses make a message, on a clock that the test moves."""

from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from accelscope.agent.notifications.conditions import NodeStatus
from accelscope.agent.notifications.receivers import plain
from accelscope.agent.notifications.state import NotifierState, StateFile, decoded, encoded
from accelscope.agent.notifications.tracker import ConditionTracker
from accelscope.agent.staleness import withdrawn, withdrawn_card
from accelscope.model.absent import Absent, Reason
from accelscope.model.health import fault
from accelscope.model.snapshot import Owner, Slice, SliceEnforcement
from accelscope.sampling.recording import demo
from support import GIB, ROOT

KEPT = ROOT / "tests/data/notifications-1.json"
with demo() as _recording:
    _DEMO = next(iter(_recording))
_CARD = next(card for card in _DEMO.accelerators if card.processes)
FINE = replace(
    _CARD, manufacturer="nvidia", index=0, processes=(), slices=(), processes_incomplete=None
)
FINE = replace(FINE, unhealthy=False, health_issues=())
SICK = replace(FINE, unhealthy=True, health_issues=(fault("uncorrected_ecc", "reset the card"),))
UNKNOWN = Absent(Reason.DRIVER_ERROR, "it failed")


def unread(reason):
    return withdrawn_card(FINE, Absent(reason, "no answer"))


LOST = unread(Reason.DEVICE_LOST)


def process(pid=7, idle=7200, busy=0, **keys):
    usual = {"name": "python", "user": "ana", "owner": None, "memory_used_bytes": GIB}
    usual |= {"engines": UNKNOWN, "kinds": ("compute",), "cores_utilization_percent": busy}
    return replace(_CARD.processes[0], pid=pid, idle_seconds=idle, **usual | keys)


def holding(*processes, **keys):
    return replace(FINE, processes=processes, **keys)


def sliced(memory=False, cores=False):
    how = SliceEnforcement("none", "none")
    return replace(FINE, slices=(Slice("s", None, GIB, 10, how, 2 * GIB, 50, memory, cores),))


def snapshot(*cards):
    return replace(_DEMO, accelerators=cards)


class Watcher:
    def __init__(self, state=None):
        self.now, self.state, self.messages = 1e9, state or NotifierState(), []
        self.restart()

    def restart(self, nodes=("",), scope=""):
        self.state = decoded(encoded(self.state))
        self.tracker = ConditionTracker(self.state, 7200, lambda: self.now, lambda: self.now)
        self.tracker.keep_only(nodes, scope)

    def sees(self, *cards, seconds=70, **keys):
        """The titles of the messages that come while the same is seen for so long."""
        status = NodeStatus("", "n", **keys or {"snapshot": snapshot(*cards)})
        self.messages = []
        for _ in range(0, seconds, 5):
            self.messages += self.tracker.review(status)
            self.now += 5
        return [message.title.removeprefix("n: ") for message in self.messages]


CASES = {
    "lost": (LOST, "card nvidia:0 is lost", "card nvidia:0 answers again"),
    "hung": (
        unread(Reason.TIMED_OUT),
        "card nvidia:0 does not answer",
        "card nvidia:0 answers again",
    ),
    "sick": (SICK, "card nvidia:0 is unhealthy", "card nvidia:0 reports no fault any more"),
    "memory": (
        sliced(memory=True),
        "slice s is over its memory cap",
        "slice s is no longer over its memory cap",
    ),
    "cores": (
        sliced(cores=True),
        "slice s is over its compute cap",
        "slice s is no longer over its compute cap",
    ),
    "idle": (
        holding(process()),
        "user ana holds memory idle",
        "user ana no longer holds memory idle",
    ),
}
every_condition = pytest.mark.parametrize(("card", "start", "end"), CASES.values(), ids=CASES)


@every_condition
def test_one_message_at_the_start_and_one_at_the_end_whatever_restarts(card, start, end):
    watcher = Watcher()
    for seen, titles in ((FINE, []), (card, [start]), (card, []), (FINE, [end]), (FINE, [])):
        assert watcher.sees(seen) == titles
        watcher.restart()


@every_condition
def test_what_cannot_be_observed_has_not_ended(card, start, end):
    watcher = Watcher()
    assert watcher.sees(card) == [start]
    released = withdrawn(snapshot(), Absent(Reason.NOT_REQUESTED, "released"))
    assert watcher.sees(unread(Reason.STALE)) == watcher.sees(snapshot=released) == []
    assert watcher.sees(snapshot=None) == []
    assert watcher.sees(outage="refused") == ["n has stopped answering"]
    assert watcher.sees(card) == ["n answers again"]
    assert watcher.sees(FINE) == [end]


@pytest.mark.parametrize(
    ("card", "unclear"),
    [
        (SICK, replace(FINE, unhealthy=UNKNOWN, health_issues=UNKNOWN)),
        (sliced(memory=True), sliced(memory=UNKNOWN)),
        (sliced(memory=True), replace(FINE, slices=UNKNOWN)),
        (
            holding(process()),
            holding(process(idle=UNKNOWN, busy=UNKNOWN), cores_utilization_percent=UNKNOWN),
        ),
        (holding(process()), holding(process(idle=3))),  # The agent's timer has started again.
        (holding(process()), holding(processes_incomplete=UNKNOWN)),
        (holding(process()), holding(process(user=UNKNOWN))),
    ],
)
def test_a_failed_query_neither_ends_nor_repeats_a_condition(card, unclear):
    watcher = Watcher()
    assert len(watcher.sees(card)) == 1
    assert watcher.sees(unclear) == watcher.sees(card) == []


def test_quick_flapping_makes_one_pair_and_slow_flapping_two():
    watcher, titles = Watcher(), []
    for pause in (10, 120):
        for _ in range(10):
            titles += watcher.sees(LOST, seconds=5) + watcher.sees(FINE, seconds=pause)
            watcher.restart()
        assert len(titles) == (1 if pause == 10 else 3)
    assert watcher.sees(FINE, seconds=700) == ["card nvidia:0 answers again"]


def test_a_moment_of_trouble_makes_no_message_and_a_hang_by_turns_does():
    watcher = Watcher()
    for card in (unread(Reason.TIMED_OUT), sliced(cores=True)) * 3:
        assert watcher.sees(card, seconds=5) == watcher.sees(FINE) == []
    turns = (unread(Reason.TIMED_OUT), unread(Reason.STALE)) * 3
    assert sum(len(watcher.sees(card, seconds=5)) for card in turns) == 1


def test_a_card_that_is_gone_after_a_reboot_is_lost_until_another_takes_its_slot():
    watcher = Watcher()
    watcher.sees(FINE)
    watcher.restart()
    assert watcher.sees() == ["card nvidia:0 is lost"]
    assert FINE.id in watcher.messages[0].body
    assert watcher.sees(replace(LOST, id="nvidia-0", bus_address=UNKNOWN)) == []
    assert watcher.sees(replace(FINE, id="GPU-new")) == ["card nvidia:0 answers again"]


def test_a_card_that_was_moved_or_filtered_out_is_not_lost():
    watcher = Watcher()
    watcher.sees(FINE)
    assert watcher.sees(replace(FINE, bus_address="0000:ff:00.0")) == []
    watcher.restart(scope="1")
    assert watcher.sees() == []


def test_an_idle_job_on_many_cards_makes_one_message_and_one_sign_of_work_ends_it():
    owner = Owner(*[None] * 8, job="41", scheduler="slurm")

    def cards(**keys):
        return [
            holding(process(n, owner=owner, **keys), index=n, id=f"GPU-{n}", bus_address=f"b{n}")
            for n in range(12)
        ]

    watcher = Watcher()
    assert watcher.sees(*cards(idle=7199)) == []
    assert watcher.sees(*cards()) == ["job 41 of user ana holds memory idle"]
    lines = watcher.messages[0].body.splitlines()
    assert "holds 1" in lines[0] and "idle for 2 hours" in lines[0] and lines[10] == "And 2 more."
    assert watcher.sees(*cards(idle=0, busy=9), seconds=5) == []
    assert watcher.sees(*cards(idle=5)) == ["job 41 of user ana no longer holds memory idle"]


def test_a_process_with_no_figure_is_reported_while_its_whole_card_is_idle():
    def at(load, idle):
        return holding(process(idle=idle, busy=UNKNOWN), cores_utilization_percent=load)

    watcher = Watcher()
    assert watcher.sees(at(0, 7200)) == ["user ana holds memory idle"]
    assert watcher.sees(at(UNKNOWN, UNKNOWN)) == []
    assert watcher.sees(at(80, 0)) == ["user ana no longer holds memory idle"]


def test_a_display_server_is_not_reported_as_idle():
    small, desktop = process(1, memory_used_bytes=4 << 20), process(2, kinds=("graphics",))
    assert Watcher().sees(holding(small, desktop)) == []


def test_the_history_stops_and_resumes():
    watcher = Watcher()
    assert watcher.sees(history="the disk is full") == ["the history has stopped"]
    assert watcher.sees(history=None) == []
    assert watcher.sees(history=True) == ["the history is kept again"]


@given(
    st.lists(
        st.tuples(
            st.sampled_from([FINE, LOST, SICK, unread(Reason.STALE), None]),
            st.sampled_from([5, 30]),
        ),
        max_size=12,
    )
)
def test_starts_and_ends_alternate(steps):
    watcher, titles = Watcher(), []
    for card, seconds in steps:
        titles += watcher.sees(card, seconds=seconds) if card else watcher.restart() or []
    for _, start, end in (CASES["lost"], CASES["sick"]):
        pairs = [title for title in titles if title in (start, end)]
        assert pairs == ([start, end] * len(pairs))[: len(pairs)]


def test_the_kept_file_of_version_1_is_read():
    state = decoded(KEPT.read_bytes())
    assert [message.title for message in state.unsent["0123456789abcdef"]] == [
        "n: user ana holds memory idle"
    ]
    watcher = Watcher(state)
    assert watcher.sees(holding(process(start_time=UNKNOWN), bus_address="0000:18:00.0")) == []
    assert watcher.sees(holding(bus_address="0000:18:00.0")) == [CASES["idle"][2]]


@pytest.mark.parametrize(
    "content",
    [b"", b"[]", b"\xff", b'{"version":2}', KEPT.read_bytes().replace(b'"warning"', b"7")],
    ids=range(5),
)
def test_a_damaged_file_is_set_aside(tmp_path, content):
    (path := tmp_path / "n.json").write_bytes(content)
    log = []
    file = StateFile(str(path), log.append)
    assert file.open() == NotifierState()
    file.save(NotifierState("new"))
    file.close()
    (aside,) = tmp_path.glob("*.damaged-*")
    assert aside.read_bytes() == content and str(aside) in log[0]
    assert decoded(path.read_bytes()).scope == "new" and path.stat().st_mode & 0o777 == 0o600


def test_a_second_agent_leaves_the_file_to_the_first(tmp_path):
    log = []
    first, second = (StateFile(str(tmp_path / "n.json"), log.append) for _ in range(2))
    for file, scope in ((first, "first"), (second, "second")):
        file.open()
        file.save(NotifierState(scope))
    first.close()
    assert "another agent uses it" in log[0]
    assert decoded((tmp_path / "n.json").read_bytes()).scope == "first"


@pytest.mark.parametrize(
    "markup",
    [
        "<!channel>",
        "@here",
        "<at>x</at>",
        "*b*",
        "_i_",
        "`c`",
        "~s~",
        "[a](b)",
        "&lt;",
        "#general",
        ":fire:",
        "http://a",
        "a\nb",
        "\u202e",
    ],
)
def test_markup_is_made_plain(markup):
    assert markup not in plain(f"Process 7 ({markup}) holds")


def test_ordinary_names_stay_as_they_are():
    text = "train_llm.py of ml/job-7 on nvidia:0 in 0000:3b:00.0 (训练), 50% & more"
    assert plain(text) == text
