"""`select` on a machine with several makers' cards."""

import pytest

from support import run, text

pytestmark = pytest.mark.slow

BUSY = {"cards": [{"utilization_percent": 99}, {"uuid": "GPU-b", "utilization_percent": 9}]}


def test_the_maker_that_was_picked_is_named(simulate):
    machine = simulate(nvidia=BUSY, cambricon={"cards": [{}]})
    assert "cambricon's cards, for MLU_VISIBLE_DEVICES" in run(machine, "select").stderr
    assert run(machine, "select", "--manufacturer", "nvidia").stderr == ""


def test_a_variable_that_is_set_says_whose_cards_are_meant(simulate):
    machine = simulate(nvidia=BUSY, cambricon={"cards": [{}]})
    assert text(machine, "select", env={"CUDA_VISIBLE_DEVICES": "1"}) == "GPU-b\n"


def test_the_command_does_not_inherit_the_locale_that_python_chose_for_itself(simulate):
    assert "LC_CTYPE" not in text(simulate("idle"), "select", "--", "env", env={"LANG": "C"})
