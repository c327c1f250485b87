"""Oversized, odd and slow recordings and answers. Every server is this file's, on 127.0.0.1."""

import contextlib
import copy
import gzip
import json
import resource
import socket
import threading
from functools import cache

import pytest
from hypothesis import given
from hypothesis import strategies as st

from accelscope.model import limits
from accelscope.model.decode import decode_snapshot
from accelscope.model.limits import JsonMeter, TooLarge, parse_within_limits
from accelscope.model.snapshot import GROUPINGS
from accelscope.sampling.recording import demo, packed, packed_header
from accelscope.sampling.remote import AgentClient, Budget
from accelscope.tui.sources import Live
from accelscope.views.layout import Terminal
from accelscope.views.status import status_text
from screens import in_a_loop, opened
from support import ACCELSCOPE, MIB, run
from terminals import pane

pytestmark = pytest.mark.slow

READING = demo().reading(0).to_dict() | {"node": "good-node", "source": "live"}
CARD = READING["accelerators"][0]
CAP = 768 * MIB
OK = b"HTTP/1.1 200 OK\r\n"


def capped():
    resource.setrlimit(resource.RLIMIT_AS, (CAP, CAP))


def with_processes(unit, count=None):
    """A snapshot whose list of processes repeats `unit`, by default up to 63 MiB."""
    plain = json.dumps(READING | {"node": "big", "accelerators": [CARD | {"processes": ["@"]}]})
    count = count or 63 * MIB // (len(unit) + 1)
    return plain.encode().replace(b'"@"', (unit + b",") * (count - 1) + unit)


BOMBS = {
    "objects": (lambda: with_processes(b"{}"), "values"),
    "small processes": (lambda: with_processes(b'{"pid":1}', 500_000), "processes"),
    "nesting": (lambda: b"[" * (63 * MIB), "nesting"),
    "one text": (lambda: json.dumps(READING | {"node": "a" * (63 * MIB)}).encode(), "one text"),
    "emoji": (
        lambda: with_processes(b'{"pid":1,"name":"\\ud83d\\ude00%b"}' % (b"a" * 9999)),
        "MiB",
    ),
    "cards": (lambda: json.dumps(READING | {"accelerators": [{}] * 9999}).encode(), "cards"),
}


@cache
def bomb(name):
    return gzip.compress(BOMBS[name][0]() + b"\n", 1)


def reply(packed_body):
    return OK + b"Content-Encoding: gzip\r\n\r\n" + packed_body


@contextlib.contextmanager
def server(at_once, drip=b""):
    """Sends `at_once` to every client, and then `drip` over and over. Yields its address."""

    def answer(link):
        with link, contextlib.suppress(OSError):
            link.recv(1 << 16)
            link.sendall(at_once)
            while drip and not stop.wait(0.02):
                link.sendall(drip)

    def accept():
        with contextlib.suppress(OSError):
            while True:
                threading.Thread(target=answer, args=listener.accept()[:1], daemon=True).start()

    stop = threading.Event()
    with socket.create_server(("127.0.0.1", 0), backlog=300) as listener:
        threading.Thread(target=accept, daemon=True).start()
        try:
            yield f"127.0.0.1:{listener.getsockname()[1]}"
        finally:
            stop.set()
            listener.shutdown(socket.SHUT_RDWR)


@pytest.mark.parametrize("name", BOMBS)
def test_a_bomb_is_refused_by_a_named_limit_under_a_cap(tmp_path, name):
    (tmp_path / "r").write_bytes(packed_header(1) + bomb(name))
    replayed = run(None, "--replay", tmp_path / "r", preexec_fn=capped)
    with server(reply(bomb(name))) as bad, server(reply(packed(READING))) as good:
        asked = run(None, "top", bad, good, "--timeout", 60, preexec_fn=capped)
    for done in (replayed, asked):
        assert done.returncode == 1
        assert BOMBS[name][1] in done.stderr.partition("over the limit of")[2], done.stderr
    assert "good-node" in asked.stdout


def test_the_greatest_number_of_nodes_fits_under_a_cap_though_most_are_bad():
    with server(reply(bomb("objects"))) as bad, server(reply(packed(READING))) as good:
        urls = [f"{good if n % 8 == 0 else bad}/{n}" for n in range(256)]
        done = run(None, "top", *urls, "--timeout", 60, preexec_fn=capped)
    assert (done.returncode, done.stdout.count("good-node")) == (1, 32), done.stderr[-500:]
    assert done.stderr.count("(invalid_data)") == 224
    assert "memory left" not in done.stderr


def test_the_live_screen_keeps_a_good_node_among_bad_ones_under_a_cap():
    with (
        server(reply(bomb("objects"))) as bad,
        server(OK, b"x") as slow,
        server(reply(packed(READING))) as good,
    ):
        urls = [good, slow, *(f"{bad}/{n}" for n in range(20))]
        limited = ["prlimit", f"--as={CAP}", *ACCELSCOPE]
        with pane(None, [*limited, "top", *urls]) as top:
            top.until("1 of 22 nodes")
            top.until("invalid_data")


@pytest.mark.parametrize(("count", "command"), [(20_000, None), (10_000, '{"a":[1,2]},' * 341)])
def test_the_largest_real_snapshots_are_within_the_limits(count, command):
    process = CARD["processes"][0]
    if command is None:
        why = {"reason": "permission", "detail": "/proc/4194304/cmdline: Permission denied"}
        lacking = [key for key in process if key not in ("pid", "kinds", "absent")]
        process = process | dict.fromkeys(lacking) | {"absent": dict.fromkeys(lacking, why)}
    content = with_processes(json.dumps(process | {"command": command}).encode(), count)
    assert len(decode_snapshot(parse_within_limits(content)).accelerators[0].processes) == count


TEXT = st.text('"\\[]{},:a\n', max_size=6)
JSON = st.recursive(TEXT, lambda inner: st.lists(inner) | st.dictionaries(TEXT, inner))


def values_in(plain):
    if isinstance(plain, str):
        return 0
    inner = list(plain.values()) if isinstance(plain, dict) else plain
    return max(len(inner), 1) + sum(map(values_in, inner))


@given(JSON, st.integers(1, 9))
def test_values_are_counted_outside_texts_however_the_bytes_arrive(plain, step):
    content, meter = json.dumps(plain).encode(), JsonMeter()
    for start in range(0, len(content), step):
        meter.add(content[start : start + step])
    assert meter.load == max(values_in(plain) / limits.MAX_VALUES, len(content) / limits.MAX_BYTES)


def test_json_in_an_encoding_that_the_meter_cannot_read_is_not_parsed():
    with pytest.raises(ValueError, match=r"decode|Expecting"):
        parse_within_limits('["\u2200",{}]'.encode("utf-16-le"))


def test_large_answers_never_crowd_out_a_smaller_one():
    budget = Budget(100)
    budget.grow("large", 1)
    budget.grow("second", 0.5)
    budget.grow("real", 0.2)
    with pytest.raises(TooLarge):
        budget.grow("large", 1)
    for node in range(97):
        budget.grow(str(node), 0.01)


@pytest.mark.parametrize(
    ("at_once", "drip", "reason"),
    [
        (b"", b"H", "timed_out"),
        (OK + b"X: ", b"x", "timed_out"),
        (b"", b"HTTP/1.1 100 Continue\r\n\r\n", "timed_out"),
        (OK + b"\r\n", b" ", "timed_out"),
        (OK + b"Transfer-Encoding: chunked\r\n\r\n", b"0", "timed_out"),
        (OK + b"Transfer-Encoding: chunked\r\n\r\n0\r\n", b"X: x\r\n", "timed_out"),
        (b"", b"", "connection_failed"),
        (OK + b"Content-Length: 99\r\n\r\n{", b"", "connection_failed"),
        (reply(packed(READING)[:-4]), b"", "connection_failed"),
        (b"SSH-2.0-OpenSSH\r\n", b"", "invalid_data"),
        (OK + b"X: %b\r\n" % (b"x" * 9999) * 20, b"", "invalid_data"),
    ],
    ids=range(11),
)
def test_a_slow_or_broken_answer_ends_with_its_true_reason(at_once, drip, reason):
    with server(at_once, drip) as address:
        assert AgentClient(address, 0.3 if drip else 60, None, None).snapshot().reason == reason


def test_a_slow_tls_handshake_times_out():
    with server(b"\x16\x03\x03\x30\x00", b"\0") as address:
        assert AgentClient(f"https://{address}", 0.3, None, None).snapshot().reason == "timed_out"


def test_a_refused_connection_is_no_driver_error():
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        done = run(None, "top", f"127.0.0.1:{closed.getsockname()[1]}")
    assert "(connection_failed): Connection refused" in done.stderr


def test_a_name_is_looked_up_within_the_timeout_and_each_address_is_tried(monkeypatch):
    answered, real = threading.Event(), socket.getaddrinfo

    def resolver(host, port, type, flags):
        if flags:
            raise socket.gaierror
        answered.wait()
        return [*real(*closed.getsockname(), type=type), *real("127.0.0.1", port, type=type)]

    with server(reply(packed(READING))) as address, socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        monkeypatch.setattr(socket, "getaddrinfo", resolver)
        url = address.replace("127.0.0.1", "localhost")
        assert AgentClient(url, 0.1, None, None).snapshot().reason == "timed_out"
        answered.set()
        assert AgentClient(url, 60, None, None).snapshot().node == "good-node"


def test_one_huge_name_is_printed_whole_and_pads_no_other_row():
    plain = json.loads(with_processes(b'{"pid":1,"user":"u","command":"c"}', 100))
    plain["accelerators"][0]["processes"][0]["user"] = name = "\u4e00" + "a" * 100_000
    printed = status_text(decode_snapshot(plain), Terminal(None, False, False), None, None, False)
    assert name in printed
    assert len(printed) < 2 * len(name)


def leaves(plain, path=()):
    if isinstance(plain, dict | list):
        for key in plain if isinstance(plain, dict) else range(len(plain)):
            if key != "absent":
                yield from leaves(plain[key], (*path, key))
    else:
        yield path


SLICE = {
    "name": "s",
    "memoryLimitBytes": 1,
    "coresLimitPercent": 1,
    "enforcement": {"memory": "driver", "cores": "driver"},
    "memoryUsedBytes": 1,
    "coresUtilizationPercent": 1,
}
FULL = READING | {
    "accelerators": [
        CARD
        | {
            "processes": CARD["processes"][:1],
            "slices": [SLICE],
            "partitions": [{"id": "p", "profile": "p", "memoryTotalBytes": 1}],
            "errorEvents": [{"code": 1, "count": 1, "lastSeen": READING["timestamp"]}],
            "healthIssues": [{"code": "c", "severity": "fault", "detail": "d"}],
        }
    ]
}
ODD = [0, -1, 2**63, 1e-320, 10**400, float("nan"), float("inf"), "", "\ud800\x1b", "[/b]\n" * 99]
ODD += ["0001-01-01T00:00:00", "9999-12-31T23:59:59.999Z", None]


def odd_snapshots(odd):
    """Each snapshot that is accepted though one of its values is `odd`."""
    for *path, last in leaves(FULL):
        holder = plain = copy.deepcopy(FULL)
        for key in path:
            holder = holder[key]
        holder[last] = odd
        with contextlib.suppress(ValueError):
            yield decode_snapshot(plain)


@pytest.mark.parametrize("odd", ODD, ids=lambda odd: ascii(odd)[:12])
@in_a_loop
async def test_whatever_a_node_may_send_can_be_shown(odd):
    source = Live(["good", "odd"], 60, lambda snapshot: snapshot)
    async with opened(source, size=(160, 50)) as screen:
        main = screen.pilot.app.main
        main.state.update("odd", decode_snapshot(FULL))
        main.state.choose(main.state.cards[0])
        for number, snapshot in enumerate(odd_snapshots(odd)):
            for by in (None, *GROUPINGS):
                status_text(snapshot, Terminal(80, False, False), by, None, False).encode()
            main.state.update("odd", decode_snapshot(FULL | {"timestamp": str(number)}))
            main.state.update("odd", snapshot)
            main._rebuild()
