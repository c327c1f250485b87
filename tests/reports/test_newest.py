"""A card is never ranked on an old report when a later run may have found a fault."""

import os
import time

import pytest

from accelscope.reports import trusted_cards
from reports.samples import FIRST, KEY, SECOND, card, edit, load, sign_as_is, write_run

LATER, LATEST, FUTURE = (f"{month}-01T00:00:00Z" for month in ("2026-06", "2026-07", "2999-01"))
LAYOUTS = {"one folder": ("gpu-7", "gpu-7"), "by month": ("january/gpu-7", "june/gpu-7")}


@pytest.fixture(params=LAYOUTS)
def folders(request, tmp_path):
    return [tmp_path / name for name in LAYOUTS[request.param]]


def ranked(folder, trust):
    return [(each.hostname, each.probed_at.month) for each in trusted_cards(folder, trust).cards]


def reasons(folder, trust):
    return {each.reason for each in trusted_cards(folder, trust).left_out}


def cut(path, share=0.5):
    os.truncate(path, int(path.stat().st_size * share))


DAMAGE = {
    "cut short": lambda path, box: cut(path),
    "empty": lambda path, box: cut(path, 0),
    "not text": lambda path, box: path.write_bytes(b"\xff" * 9),
    "deleted": lambda path, box: path.unlink(),
    "edited": lambda path, box: edit(path, lambda payload: payload.update(extra=1)),
    "backdated": lambda path, box: edit(path, lambda p: p.update(probed_at="2020-01-01T00:00:00Z")),
    "box cut short": lambda path, box: cut(box),
    "box deleted": lambda path, box: box.unlink(),
    "both empty": lambda path, box: (cut(path, 0), cut(box, 0)),
    "both cut short": lambda path, box: (cut(path), cut(box)),
    "box empty and card deleted": lambda path, box: (path.unlink(), cut(box, 0)),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_newest_report_leaves_that_card_out(tmp_path, folders, trust, damage):
    write_run(tmp_path / "gpu-8", hostname="gpu-8")
    write_run(folders[0], chosen=[FIRST])
    (path,) = write_run(folders[1], chosen=[FIRST], probed_at=LATER)
    DAMAGE[damage](path, folders[1] / "box.json")
    assert ranked(tmp_path, trust) == [("gpu-8", 1)]
    assert reasons(tmp_path, trust) & {"newer_unverified", "no_report"}


@pytest.mark.parametrize("damage", ["cut short", "empty", "deleted", "edited", "box cut short"])
def test_a_damaged_older_report_costs_nothing(tmp_path, folders, trust, damage):
    (path,) = write_run(folders[0], chosen=[FIRST])
    DAMAGE[damage](path, folders[0] / "box.json")
    write_run(folders[1], chosen=[FIRST], probed_at=LATER)
    assert ranked(tmp_path, trust) == [("gpu-7", 6)]


def test_a_newest_run_that_is_unsigned_or_signed_by_another_key(tmp_path, trust, other_key):
    for name, key in ("unsigned", None), ("other", other_key):
        write_run(tmp_path / name, hostname=name)
        write_run(tmp_path / name, key, hostname=name, probed_at=LATER)
    assert ranked(tmp_path, trust) == []


def test_a_strangers_card_does_not_stand_in_for_a_missing_one(tmp_path, folders, trust, other_key):
    write_run(folders[0])
    (path,) = write_run(folders[1], chosen=[FIRST], probed_at=LATER)
    sign_as_is(path, load(path)["payload"], other_key)
    assert ranked(tmp_path, trust) == []


def test_a_newest_run_that_was_deleted_whole(tmp_path, trust):
    write_run(tmp_path)
    write_run(tmp_path, probed_at=LATER)[0].unlink()
    (tmp_path / "box.json").unlink()
    assert ranked(tmp_path, trust) == [] and reasons(tmp_path, trust) == {"no_report"}


def test_a_moved_card_is_recognised_in_what_is_left_of_its_report(tmp_path, trust):
    write_run(tmp_path / "a", cards=[card(serial="7")])
    cut(
        write_run(tmp_path / "b", KEY, [card(SECOND, serial="7")], hostname="b", probed_at=LATER)[0]
    )
    assert ranked(tmp_path, trust) == []


@pytest.mark.parametrize(
    ("present", "chosen", "months"),
    [
        ([FIRST, SECOND], [SECOND], [1, 6]),
        ([FIRST, SECOND], [FIRST, SECOND], [6]),
        ([SECOND], [SECOND], [6]),
    ],
    ids=["left out by a flag", "refused", "gone"],
)
def test_a_card_with_no_report_in_the_newest_run(tmp_path, folders, trust, present, chosen, months):
    write_run(folders[0], cards=[card(FIRST), card(SECOND)])
    write_run(folders[1], cards=[card(SECOND)], addresses=present, chosen=chosen, probed_at=LATER)
    assert [month for _, month in ranked(tmp_path, trust)] == months
    assert ("no_report" in reasons(tmp_path, trust)) == (months == [6])


@pytest.mark.parametrize("ahead", [200, 3600, 10**9])
def test_a_report_from_the_future_clears_no_failure(tmp_path, folders, trust, ahead):
    write_run(folders[0], probed_at=time.time() + ahead)
    write_run(folders[1], cards=[card(errors_observed=3)], probed_at=time.time())
    assert ranked(tmp_path, trust) == [] and "failed" in reasons(tmp_path, trust)


def test_nor_does_it_once_its_date_has_passed(tmp_path, trust):
    write_run(tmp_path, probed_at=LATEST)
    write_run(tmp_path, cards=[card(errors_observed=3)], probed_at=LATER)
    assert ranked(tmp_path, trust) == [] and reasons(tmp_path, trust) == {"failed", "misdated"}


@pytest.mark.parametrize("errors", [0, 3])
def test_a_misdated_card_is_out_until_a_new_run_replaces_that_report(tmp_path, trust, errors):
    write_run(tmp_path)
    write_run(tmp_path, cards=[card(errors_observed=errors)], probed_at=FUTURE)
    assert ranked(tmp_path, trust) == []
    write_run(tmp_path, probed_at=LATER)
    assert ranked(tmp_path, trust) == [("gpu-7", 6)]


def test_only_a_later_run_clears_a_failure(tmp_path, trust):
    write_run(tmp_path / "a")
    write_run(tmp_path / "b", cards=[card(errors_observed=3)], ambient_c=20)
    assert ranked(tmp_path, trust) == []
    write_run(tmp_path / "c", probed_at=LATER)
    assert ranked(tmp_path, trust) == [("gpu-7", 6)]


@pytest.mark.parametrize("damage", ["both empty", "box empty and card deleted"])
def test_an_emptied_run_in_a_folder_that_names_no_host_may_be_any_hosts(tmp_path, trust, damage):
    write_run(tmp_path / "january", chosen=[FIRST])
    (path,) = write_run(tmp_path / "june", chosen=[FIRST], probed_at=LATER)
    DAMAGE[damage](path, tmp_path / "june/box.json")
    assert ranked(tmp_path, trust) == [] and "newer_unverified" in reasons(tmp_path, trust)
