import contextlib
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from accelscope.slicing import files, ledger
from accelscope.slicing.paths import StatePaths
from support import GIB, ROOT, cards, run, why

pytestmark = pytest.mark.slow_after_first

KEPT = ROOT / "tests/data/ledgers/version-1.json"


def test_version_1_opens_whole(tmp_path):
    records = ledger.read(KEPT)
    assert [(r.name, r.card.manufacturer, r.plan.memory_limit_bytes) for r in records] == [
        ("small", "nvidia", 8 * GIB),
        ("masked", "hygon", 8 * GIB),
        ("held", "metax", 8 * GIB),
    ]
    ledger.write(str(tmp_path / "again.json"), records)
    assert json.loads((tmp_path / "again.json").read_text()) == json.loads(KEPT.read_text())


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_ledger_that_an_editor_saved_reads_the_same(tmp_path, encoding):
    (tmp_path / "ledger.json").write_text(KEPT.read_text(), encoding, newline="\r\n")
    assert ledger.read(tmp_path / "ledger.json") == ledger.read(KEPT)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "damaged"),
        (KEPT.read_bytes()[:900], "damaged"),
        (b"[" * 100_000, "damaged"),
        (b'{"version": 2, "slices": []}', "upgrade"),
        (b'{"version": 1, "slices": [], "leases": []}', "newer"),
        (KEPT.read_bytes().replace(b'"tag": "', b'"lease": 1, "tag": "'), "newer"),
        (KEPT.read_bytes().replace(b'"major": ', b'"type": "c", "major": '), "newer"),
        (KEPT.read_bytes().replace(b'"ready"', b'"paused"'), "newer"),
        (b'{"version": "1", "slices": []}', "damaged"),
        (b" " * (17 << 20), "16 MiB"),
        (KEPT.read_bytes().replace(b'"tag": "', b'"tag": "../'), "damaged"),
    ],
    ids=lambda value: value if isinstance(value, str) else str(len(value)),
)
@pytest.mark.slow
def test_a_bad_ledger_is_named_and_left_alone(bench, content, cause):
    node = bench(nvidia={"cards": [{}]})
    node.state.mkdir()
    (node.state / "ledger.json").write_bytes(content)
    for command in (["create", "a", "--memory", "1G"], ["release", "small"], ["list"], ["reclaim"]):
        done = node.run(*command)
        assert done.returncode == 1 and cause in done.stderr
    assert (node.state / "ledger.json").read_bytes() == content
    assert why(cards(node.machine, env=node.env)[0], "slices") == "invalid_data"
    assert "slices of card 0 could not be read" in run(node.machine, env=node.env).stdout


def places_in(value):
    for key in range(len(value)) if isinstance(value, list) else value:
        yield value, key
        if isinstance(value[key], dict | list):
            yield from places_in(value[key])


@given(st.integers(min_value=0), st.sampled_from([None, True, -1, 2.5, "../x", [], {}, [[]]]))
def test_any_one_wrong_value_is_refused_or_harmless(tmp_path_factory, place, wrong):
    document = json.loads(KEPT.read_text())
    places = list(places_in(document))
    holder, key = places[place % len(places)]
    holder[key] = wrong
    path = tmp_path_factory.getbasetemp() / "ledger.json"
    path.write_text(json.dumps(document))
    with contextlib.suppress(ledger.Unreadable):
        for record in ledger.read(path):
            assert "/" not in record.tag + record.name
            assert record.plan.memory_limit_bytes > 0
            assert files.cdi_content(record.name, files.edits_of(StatePaths(), record))
            assert files.cdi_file(StatePaths(), record)
