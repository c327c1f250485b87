import copy
import json
import shutil

import jsonschema
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from accelscope.reports import rank, trusted_cards, verify
from accelscope.reports.acceptance import AcceptanceCriteria, accept
from accelscope.reports.cards import card_of
from accelscope.views.layout import Terminal
from accelscope.views.reports.facts import overview
from accelscope.views.reports.page import page
from accelscope.views.reports.report_json import report_document
from accelscope.views.reports.text import ranking_text, summary_text
from accelscope.views.reports.verdict_page import verdict_page
from accelscope.views.reports.verdict_text import verdict_document, verdict_text
from reports import fleets
from reports.samples import DATA, card, load, sign_as_is, write_run
from support import ROOT
from tools.report_schema import report_schema

pytestmark = pytest.mark.slow

CARD = "card-0000-3b-00.0.json"
SCHEMA = json.loads((ROOT / "docs/report.schema.json").read_text())
_NUMBERS = st.integers(-(2**53) + 1, 2**53 - 1) | st.floats(-9e15, 9e15)
VALUES = st.recursive(
    st.none() | st.booleans() | _NUMBERS | st.text(max_size=8),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner),
    max_leaves=4,
)
_GONE = object()


def places(value, path=()):
    members = value.items() if isinstance(value, dict) else enumerate(value)
    for key, member in members:
        yield (*path, key), member
        if isinstance(member, dict | list):
            yield from places(member, (*path, key))


def with_value(document, path, value):
    holder = document = copy.deepcopy(document)
    for key in path[:-1]:
        holder = holder[key]
    if value is _GONE:
        del holder[path[-1]]
    else:
        holder[path[-1]] = value
    return document


def meaning(document):
    """600 and 600.0 are one JSON number, while true is not 1."""
    return json.dumps(json.loads(json.dumps(document), parse_float=_number), sort_keys=True)


def _number(text):
    return int(float(text)) if float(text).is_integer() else float(text)


@st.composite
def changed(draw, document):
    path, value = draw(st.sampled_from(list(places(document))))
    options = [VALUES, st.just(_GONE)]
    if isinstance(value, dict):
        options.append(st.builds(lambda key, new: value | {key: new}, st.text(max_size=4), VALUES))
    if isinstance(value, list):
        options += [st.permutations(value), st.just(value + value[:1])]
    result = with_value(document, path, draw(st.one_of(options)))
    assume(meaning(result) != meaning(document))
    return result


def nudged(value):
    """The smallest change that leaves the value valid, so only the signature can notice."""
    if isinstance(value, bool):
        return not value
    if isinstance(value, str):
        return value[:-1] + ("1" if value.endswith("0") else "0")
    return 1 if value is None else value + 1 if isinstance(value, int) else value * (1 + 2**-51)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("changed")


def verified_with(folder, trust, name, content, version="1-partial"):
    for each in "box.json", CARD:
        shutil.copyfile(DATA / version / each, folder / each)
    (folder / name).write_bytes(content)
    return verify(folder / CARD, trust)


def as_file(name, payload, version="1-partial"):
    return json.dumps(load(DATA / version / name) | {"payload": payload}).encode()


@pytest.mark.parametrize("name", ["box.json", CARD])
@settings(max_examples=200)
@given(data=st.data())
def test_no_change_to_a_payload_survives(folder, trust, name, data):
    payload = data.draw(changed(load(DATA / "1-partial" / name)["payload"]))
    assert not verified_with(folder, trust, name, as_file(name, payload)).holds


@pytest.mark.parametrize("name", ["box.json", CARD])
def test_every_single_value_is_covered_by_the_signature(folder, trust, name):
    payload = load(DATA / "1-partial" / name)["payload"]
    assert verified_with(folder, trust, name, as_file(name, payload)).holds
    for path, value in places(payload):
        if not isinstance(value, dict | list):
            content = as_file(name, with_value(payload, path, nudged(value)))
            assert not verified_with(folder, trust, name, content).holds, path


@settings(max_examples=200)
@given(data=st.data())
def test_damaged_bytes_verify_only_if_the_payload_is_the_same(folder, trust, data):
    raw = (DATA / "1-partial" / CARD).read_bytes()
    start = data.draw(st.integers(0, len(raw)))
    damaged = (
        raw[:start] + data.draw(st.binary(max_size=2)) + raw[start + data.draw(st.integers(0, 2)) :]
    )
    if verified_with(folder, trust, CARD, damaged).holds:
        assert meaning(json.loads(damaged)["payload"]) == meaning(json.loads(raw)["payload"])


@pytest.fixture(scope="module")
def two_runs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs")
    sample = {"t_s": 1, "tops": 2.5, "temperature_c": 40}
    details = {
        "thermal": {"precision": "Fp32", "steady": True, "curve": [sample]},
        "throughput": [{"precision": "Fp32", "burst_tops": 2, "curve": [sample]}],
        "quick": True,
        "failures": [],
        "derived": [],
        "health": fleets.health(4, error_events=[{"code": 79}], ecc_corrected={"start": 1}),
        "unmeasured_peers": {},
    }
    cards = [card(tops={"Fp32": 1.0}, vbios_hash=None, evidence=details)]
    write_run(folder, cards=cards)
    (path,) = write_run(folder, cards=cards, probed_at="2026-02-01T00:00:00Z")
    return path, load(path)["payload"]


@settings(max_examples=400)
@given(data=st.data())
def test_whatever_a_signer_writes_is_refused_or_shown_as_text(two_runs, trust, data):
    path, payload = two_runs
    sign_as_is(path, data.draw(changed(payload)))
    verification = verify(path.parent, trust)
    reference = [card_of(each) for each in verification.reports if each.kind == "card"][-1:]
    shown, terminal = overview(verification), Terminal(60, False, False)
    order = ranking_text(rank(trusted_cards(path.parent, trust)), "Fp32", terminal)
    judged = accept(path.parent, trust, AcceptanceCriteria(), reference)
    text = summary_text(shown, terminal) + order + page(shown)
    text += verdict_text(judged, terminal) + verdict_page(judged)
    json.dumps([verdict_document(judged), report_document(shown)], allow_nan=False)
    assert text.replace("\n", "").isprintable()
    if next(each for each in verification.reports if each.path == path).payload:
        assert jsonschema.Draft202012Validator(SCHEMA).is_valid(load(path))


def test_the_published_schema_is_current_and_admits_our_files(tmp_path):
    assert report_schema() == SCHEMA, "run `make generated`"
    jsonschema.Draft202012Validator.check_schema(SCHEMA)
    validator = jsonschema.Draft202012Validator(SCHEMA)
    write_run(tmp_path, None)
    for path in [*DATA.glob("*/*.json"), *tmp_path.iterdir()]:
        validator.validate(load(path))
    partial = load(DATA / "1-partial" / CARD)
    assert not validator.is_valid(with_value(partial, ("payload", "report_version"), "1"))
    assert not validator.is_valid(with_value(partial, ("payload", "capability", "launch"), _GONE))
