"""`accept` on made-up machines, and on the kept reports of earlier releases."""

import json
import shutil

import pytest

from accelscope import reports
from accelscope.model.absent import Absent, Reason
from accelscope.reports.acceptance import AcceptanceCriteria, accept, reference_cards
from accelscope.views.reports.verdict_page import verdict_page
from reports import fleets, samples
from reports.fleets import ADDRESSES, machine, scale, write
from reports.samples import DATA, PUBLIC, words
from support import run

FIRST, SECOND, THIRD = ADDRESSES[:3]


def found(result):
    """The figures that count against each card that did not pass."""
    return {c.bus_address: [f.figure for f in c.findings] for c in result.cards if c.findings}


def verdict(result):
    return result.outcome.verdict.value


@pytest.fixture
def judge(tmp_path, trust):
    def judged(cards=None, reference=(), **terms):
        if cards:
            write(tmp_path / "run", cards)
        return accept(tmp_path / "run", trust, AcceptanceCriteria(**terms), reference)

    return judged


@pytest.fixture
def known_good(tmp_path, trust):
    def written(cards):
        write(tmp_path / "good", cards, "good")
        return reference_cards(tmp_path / "good", trust)

    return written


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(6))
def test_each_planted_fault_in_64_cards_is_found_and_no_sound_card_is_flagged(
    tmp_path, trust, seed
):
    planted = fleets.faulty_fleet(tmp_path, seed)
    result = accept(tmp_path, trust, AcceptanceCriteria(expect=64))
    flagged = {
        (card.hostname, card.bus_address): (card.verdict, [f.figure for f in card.findings])
        for card in result.cards
        if card.verdict != "passed"
    }
    assert flagged == {place: ("failed", [figure]) for place, figure in planted.items()}
    assert (len(result.cards), len(planted), result.findings) == (64, 7, [])


@pytest.mark.parametrize(
    ("name", "factor", "figure"),
    [
        ("physical_bytes", 0.75, "memory.physical_bytes"),
        ("bandwidth_write_bps", 0.85, "memory.bandwidth_write_bps"),
        ("Fp8E4M3", 0.85, "throughput.Fp8E4M3"),
        ("null_launch_ns", 2, "launch.null_launch_ns"),
        ("memcpy_1mib_ns", 2, "launch.memcpy_1mib_ns"),
        ("null_launch_ns", 0.5, None),
        ("Fp32", 0.9, None),
        ("sustained_power_w", 0.5, None),
    ],
)
def test_a_figure_fails_only_if_it_is_worse_by_over_the_tolerance(judge, name, factor, figure):
    cards = machine(count=3, noise=0)
    scale(cards[1], name, factor)
    assert found(judge(cards)) == ({SECOND: [figure]} if figure else {})


def test_a_finding_names_the_figure_the_value_and_the_median(judge):
    cards = machine(count=3, noise=0)
    scale(cards[0], "host_bps", 0.25)
    (finding,) = judge(cards).cards[0].findings
    assert finding.detail == (
        "Host link is 13.0 GB/s, 75.0% below the median of 3 matching cards, 52.0 GB/s"
    )
    assert verdict(judge(tolerance_percent=80)) == "passed"


@pytest.mark.parametrize("difference", ["engine", "power", "model"])
def test_cards_that_are_not_alike_are_never_compared(judge, difference):
    cards = machine(count=4)
    capability, evidence = cards[0]
    scale(cards[0], "Fp32", 0.3)
    if difference == "engine":
        evidence["engine"] = {"name": "vulkan"}
    elif difference == "power":
        evidence["device"]["power_limit_w"] = 300.0
    else:
        capability["identity"]["pci_ids"] = "ffff:0002:0001"
    result = judge(cards)
    assert (verdict(result), found(result)) == ("not_proven", {FIRST: ["baseline"]})


def test_a_reference_finds_what_the_median_of_slow_cards_hides(judge, known_good):
    cards = machine(count=3)
    for card in cards:
        scale(card, "Bf16", 0.7)
    assert verdict(judge(cards)) == "passed"
    result = judge(reference=known_good(machine("good", count=1)))
    assert found(result) == {address: ["throughput.Bf16"] for address in ADDRESSES[:3]}
    assert "below the reference" in result.outcome.summary


@pytest.mark.parametrize(("engine", "expected"), [("torch", "passed"), ("cuda", "not_proven")])
def test_one_card_needs_a_reference_of_its_own_engine(judge, known_good, engine, expected):
    reference = known_good(machine("good", count=1, engine=engine))
    assert verdict(judge(machine(count=1), reference)) == expected


def bridged(broken=()):
    return lambda a, b: 2.6e11 if a // 2 == b // 2 and a not in broken else 2.4e10


def test_links_of_two_speeds_pass_and_a_broken_bridge_fails(judge):
    assert verdict(judge(machine(count=6, link=bridged()))) == "passed"
    assert set(found(judge(machine(count=6, link=bridged((0, 1)))))) == {FIRST, SECOND}


def test_a_card_that_only_receives_slowly_is_the_one_that_fails(judge):
    cards = machine(count=5, link=lambda a, b: 1e11 if b == 2 else 3e11)
    assert found(judge(cards)) == {THIRD: ["interconnect.incoming_bps"]}


def test_a_missing_link_fails_and_an_untried_one_is_not_proven(judge):
    cards = machine(count=5, link=lambda a, b: None if (a, b) in ((0, 1), (2, 1)) else 3e11)
    cards[2][1]["unmeasured_peers"] = {SECOND: Absent(Reason.NOT_REQUESTED, "it is busy")}
    result = judge(cards)
    assert [card.verdict for card in result.cards[:3]] == ["failed", "passed", "not_proven"]
    assert f"no link to {SECOND}" in result.cards[0].findings[0].detail


def test_a_figure_that_only_this_card_lacks_is_not_proven(judge):
    cards = machine(count=4)
    cards[0][0]["interconnect"]["host_bps"] = Absent(Reason.UNSUPPORTED, "too little is free")
    result = judge(cards)
    assert (verdict(result), found(result)) == ("not_proven", {FIRST: ["interconnect.host_bps"]})


def test_a_quick_run_can_fail_by_its_burst_rate_and_never_passes(judge):
    cards = machine(count=3)
    for capability, evidence in cards:
        evidence["quick"] = True
        for entry in capability["throughput"]:
            entry["tops"] = Absent(Reason.NOT_REQUESTED, "a quick run")
    cards[0][1]["throughput"][0]["burst_tops"] /= 2
    assert [card.verdict for card in judge(cards).cards] == ["failed", "not_proven", "not_proven"]


def burned(cards, share=0.95):
    for own, (_, evidence) in enumerate(cards):
        peer = (own + 1) % len(cards)
        links = {"upload_bps": 4e10, "peer_bps": bridged()(own, peer) * 0.9}
        evidence["burn"] = {"completed": True, "devices": len(cards), "precision": "Bf16"}
        evidence["burn"]["links"] = links | {"peer_bus_address": ADDRESSES[peer]}
        evidence["burn"]["tops"] = share * evidence["thermal"]["curve"][-1]["tops"]
    return cards


def test_a_card_that_is_slow_only_with_all_cards_at_work_fails(judge):
    cards = burned(machine(count=6, link=bridged()))
    cards[0][1]["burn"]["tops"] = 300.0
    cards[1][1]["burn"]["links"]["upload_bps"] = 1e10
    cards[2][1]["burn"]["completed"] = False
    assert found(judge(cards)) == {
        FIRST: ["evidence.burn.tops"],
        SECOND: ["evidence.burn.links.upload_bps"],
        THIRD: ["burn"],
    }


def test_a_machine_that_slows_all_its_cards_alike_fails(judge):
    result = judge(burned(machine(count=3), share=0.6))
    assert found(result) == {each: ["evidence.burn.tops"] for each in (FIRST, SECOND, THIRD)}
    assert "below its own rate before the burn-in" in result.cards[0].findings[0].detail


def test_a_reference_says_how_much_a_burn_in_may_cost(judge, known_good):
    cards, good = (burned(machine(host, count=1), share=0.8) for host in ("gpu-1", "good"))
    assert verdict(judge(cards, known_good(good))) == "passed"


def test_a_rate_that_was_still_falling_is_no_baseline_for_the_burn_in(judge):
    cards = burned(machine(count=3), share=0.8)
    for _, evidence in cards:
        evidence["thermal"]["steady"] = False
    assert verdict(judge(cards)) == "passed"


def test_a_reference_without_a_burn_in_serves_for_a_card_with_one(judge, known_good):
    result = judge(burned(machine(count=1)), known_good(machine("good", count=1)))
    assert verdict(result) == "passed" and "burn" in {n.figure for n in result.cards[0].notes}


def test_a_comparison_with_another_probe_version_is_pointed_out(judge, known_good):
    cards = machine(count=1)
    cards[0][0]["environment"]["probe_version"] = "2"
    result = judge(cards, known_good(machine("good", count=1)))
    assert "another probe version measured the reference" in str(result.cards[0].notes)
    assert verdict(result) == "passed"


def test_health_decides_even_if_the_figures_are_good(judge):
    cards = machine(count=4)
    cards[0][1]["failures"] = ["health: a memory row cannot be remapped"]
    cards[1][1]["health"] = fleets.health(lanes=4)
    cards[2][1]["health"] = fleets.health(unread=["its health was not read"])
    result = judge(cards)
    assert found(result) == {FIRST: ["health"], SECOND: ["pcie"], THIRD: ["health"]}
    assert [c.verdict for c in result.cards] == ["failed", "failed", "not_proven", "passed"]


def test_a_narrow_link_in_a_later_quick_run_fails(tmp_path, judge):
    write(tmp_path / "run", cards := machine(count=3), hours_ago=2)
    for _, evidence in cards:
        evidence["quick"] = True
    cards[0][1]["health"] = fleets.health(lanes=4)
    assert found(judge(cards)) == {FIRST: ["pcie"]}


def test_a_narrow_link_passes_if_the_reference_has_the_same(judge, known_good):
    cards, good = machine(count=1), machine("good", count=1)
    cards[0][1]["health"] = good[0][1]["health"] = fleets.health(lanes=8)
    assert verdict(judge(cards, known_good(good))) == "passed"


def test_a_failed_card_offers_nothing_to_a_reader_that_ignores_evidence(tmp_path, trust):
    cards = machine(count=2)
    cards[0][1]["failures"] = ["health: a memory row cannot be remapped"]
    failed, sound = (samples.load(path)["payload"] for path in write(tmp_path, cards))
    assert (failed["report_version"], sound["report_version"]) == ("1-partial", "1")
    assert failed["capability"]["throughput"] == []
    assert failed["capability"]["memory"]["usable_bytes"] is None
    assert len(failed["evidence"]["withheld"]["throughput"]) == 5
    samples.strip_evidence(tmp_path)
    ranked = reports.rank(reports.trusted_cards(tmp_path, trust))
    assert [card.bus_address for card in ranked.cards] == [SECOND]


@pytest.mark.parametrize(
    ("written", "terms", "figure"),
    [
        ({"hours_ago": 49}, {"max_age_seconds": 48 * 3600}, "age"),
        ({"hours_ago": 47}, {"max_age_seconds": 48 * 3600}, None),
        ({"hours_ago": -1}, {}, "date"),
        ({}, {"challenge": "lot 41"}, "challenge"),
        ({"challenge": "lot 40"}, {"challenge": "lot 41"}, "challenge"),
        ({"challenge": "lot 41"}, {"challenge": "lot 41"}, None),
    ],
)
def test_the_reports_must_be_new(tmp_path, judge, written, terms, figure):
    write(tmp_path / "run", machine(count=3), **written)
    result = judge(**terms)
    assert verdict(result) == ("failed" if figure else "passed")
    assert found(result) == {address: [figure] for address in ADDRESSES[:3] if figure}


def test_copies_and_earlier_runs_do_not_make_up_the_count(tmp_path, judge):
    for hours in (3, 2):
        write(tmp_path / "run", machine(count=3), hours_ago=hours)
    shutil.copytree(tmp_path / "run", tmp_path / "copy")
    shutil.move(tmp_path / "copy", tmp_path / "run")
    assert verdict(judge(expect=3)) == "passed"
    assert str(judge(expect=4).outcome) == "FAILED: 3 of 4 expected cards have a report"


@pytest.mark.parametrize("harm", ["deleted", "edited", "cut"])
def test_a_bad_report_cannot_be_made_to_disappear(tmp_path, judge, harm):
    path = write(tmp_path / "run", machine(count=4))[0]
    if harm == "deleted":
        path.unlink()
    elif harm == "cut":
        path.write_bytes(path.read_bytes()[:200])
    else:
        samples.edit(path, lambda payload: payload["evidence"].update(quick=False))
    assert [card.verdict for card in judge().cards] == ["failed", "passed", "passed", "passed"]


def test_a_card_that_was_left_out_is_not_proven_unless_the_count_is_met(tmp_path, judge):
    write(tmp_path / "run", machine(count=3), others=[ADDRESSES[7]])
    assert (verdict(judge()), found(judge())) == ("not_proven", {ADDRESSES[7]: ["report"]})
    assert verdict(judge(expect=3)) == "passed"


def test_a_second_machine_of_the_same_name_hides_no_failure(tmp_path, judge):
    bad = machine("one", count=3)
    bad[0][0]["memory"]["errors_observed"] = 1
    write(tmp_path / "run/one", bad, "ubuntu", hours_ago=2)
    write(tmp_path / "run/two", machine("two", count=3), "ubuntu")
    assert verdict(judge()) == "failed"


@pytest.mark.parametrize(
    ("signer", "is_named", "expected"),
    [("known", False, "not_proven"), ("other", True, "failed"), (None, False, "failed")],
)
def test_only_a_trusted_signer_passes(tmp_path, trust, other_key, signer, is_named, expected):
    write(tmp_path, machine(count=3), key={"known": samples.KEY, "other": other_key}.get(signer))
    result = accept(tmp_path, trust if is_named else None, AcceptanceCriteria())
    assert verdict(result) == expected
    assert set(map(tuple, found(result).values())) == {("signature",)}


@pytest.mark.parametrize("name", ["1", "1-partial", "1-no-evidence"])
def test_reports_of_earlier_releases_are_judged_on_their_figures(trust, name):
    alone = accept(DATA / name, trust, AcceptanceCriteria())
    assert verdict(alone) == "not_proven" and "baseline" in found(alone)[samples.FIRST]
    result = accept(DATA / name, trust, AcceptanceCriteria(), reference_cards(DATA / name, trust))
    assert verdict(result) == "passed"
    assert any("records no health" in each.detail for each in result.cards[0].notes)


def test_the_page_leads_with_the_verdict_and_keeps_text_as_text(tmp_path, judge):
    cards = machine(count=4)
    scale(cards[0], SECOND, 0.25)
    write(tmp_path / "run", cards, "<script>x</script>", challenge="<img>")
    page = verdict_page(judge(challenge="<img>"))
    assert page.partition("<main>")[2].startswith('<header class="verdict failed"><h1')
    assert "<script" not in page and "<img" not in page
    matrix = page.partition('class="matrix"')[2].partition("</table>")[0]
    assert (matrix.count("<td"), matrix.count('class="bad"')) == (16, 1)
    assert page.count("Against the median of 4 matching cards") == 4


@pytest.mark.slow
@pytest.mark.parametrize(
    ("count", "factor", "status", "word"),
    [(3, 1, 0, "passed"), (3, 0.5, 1, "failed"), (2, 1, 3, "not_proven")],
)
def test_the_verdict_is_in_the_status_the_text_the_json_and_the_page(
    tmp_path, count, factor, status, word
):
    cards, page = machine(count=count), tmp_path / "page.html"
    scale(cards[0], "Fp16", factor)
    write(tmp_path, cards)
    done = run(None, "accept", tmp_path, "--trust", PUBLIC, "--html", page)
    assert done.returncode == status
    assert done.stdout.splitlines()[-1].startswith(word.replace("_", " ").upper())
    assert f'class="verdict {word}"' in page.read_text()
    done = run(None, "accept", tmp_path, "--trust", PUBLIC, "--json")
    document = json.loads(done.stdout)
    first = document["cards"][0]
    assert (done.returncode, document["verdict"], first["verdict"]) == (status, word, word)
    assert (first["hostname"], first["busAddress"]) == ("gpu-1", FIRST)
    assert bool(first["findings"]) == bool(status)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("flags", "said"),
    [
        (["--tolerance", "nan"], "not a percentage"),
        (["--challenge", ""], "is empty"),
        (["--max-age", "soon"], "not a number of seconds"),
        (["--reference", "nowhere"], "does not exist"),
        (["--reference", DATA / "1"], "with --trust"),
        (["--reference", DATA / "README.md", "--trust", PUBLIC], "no verified report"),
        (["--html", PUBLIC], "not a page's name"),
    ],
)
def test_wrong_usage(flags, said):
    done = run(None, "accept", DATA / "1", *flags)
    assert done.returncode == 2 and said in done.stderr


@pytest.mark.slow
def test_rank_leaves_out_old_reports_and_instruction_loops(tmp_path):
    for host, engine, hours in [("a", "torch", 1), ("b", "torch", 99), ("c", "cuda", 1)]:
        write(tmp_path / host, machine(host, 1, engine=engine), host, hours_ago=hours)
    write(tmp_path / "d", machine("d", 1, engine="vulkan"), "d")
    flags = "--trust", PUBLIC, "--max-age", "2d", "--method", "matmul", "--json"
    ranked = json.loads(run(None, "rank", tmp_path, *flags).stdout)
    assert [card["hostname"] for card in ranked["cards"]] == ["a"]
    reasons = {each["hostname"]: each["reason"] for each in ranked["leftOut"]}
    assert reasons == {"b": "too_old", "c": "not_comparable", "d": "not_comparable"}


@pytest.mark.slow
def test_report_gives_no_verdict_and_no_change_from_a_product_to_a_ceiling(tmp_path):
    write(tmp_path, machine(count=1), hours_ago=2)
    write(tmp_path, machine(count=1, engine="cuda"), challenge="lot 41")
    done = run(None, "report", tmp_path, "--json")
    (card,) = (document := json.loads(done.stdout))["cards"]
    assert "verdict" not in document and "This is no verdict" in done.stderr
    assert (card["signature"], card["method"]) == ("signer_not_checked", "fma")
    assert card["challenge"] == "lot 41" and card["health"]["pcie"]["width_lanes"] == 16
    figures = {each["figure"]: each for each in card["figures"]}
    assert figures["throughput.Int4"]["absent"]["reason"] == "unsupported"
    assert figures["throughput.Fp32"]["value"] == pytest.approx(50, rel=0.1)
    change = next(each for each in card["previous"]["changes"] if each["label"] == "Bf16")
    assert (change["change"], change["assessment"]) == ("", "not comparable")
    shown = words(run(None, "report", tmp_path).stdout)
    assert "Nothing shows who wrote the results of 1 of 1 card. This is no verdict" in shown
