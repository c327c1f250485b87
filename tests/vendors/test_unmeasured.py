"""Answers that succeed and measure nothing."""

import pytest

from support import cards, why

pytestmark = pytest.mark.slow_after_first

ECC_MODE = "*GetEccMode"
HAVE_A_MODE = pytest.mark.parametrize("vendor", ["nvidia", "thead", "mthreads"])


@pytest.fixture
def card_of(simulate, vendor):
    return lambda card, **section: cards(simulate(**{vendor: {"cards": [card], **section}}))[0]


@HAVE_A_MODE
def test_no_errors_with_ecc_off_is_no_proof_of_health(card_of):
    card = card_of({"ecc_enabled": False})
    for key in ("eccCorrectedErrors", "eccUncorrectedErrors", "unhealthy"):
        assert why(card, key) == "unsupported"


@HAVE_A_MODE
def test_an_error_that_was_counted_stands_with_ecc_off(card_of):
    card = card_of({"ecc_enabled": False, "ecc_uncorrected": 2})
    assert (card["eccUncorrectedErrors"], card["unhealthy"]) == (2, True)


@HAVE_A_MODE
@pytest.mark.parametrize(
    "section", [{"missing": [ECC_MODE]}, {"faults": [{"symbol": ECC_MODE, "code": 999}]}]
)
def test_a_mode_that_cannot_be_read_changes_nothing(card_of, section):
    card = card_of({"ecc_enabled": False}, **section)
    assert (card["eccUncorrectedErrors"], card["unhealthy"]) == (0, False)


@pytest.mark.parametrize(
    ("vendor", "symbol"), [("metax", "mxSmlGetDeviceState"), ("mthreads", "*PagesPendingStatus")]
)
def test_a_health_call_that_fails_is_not_healthy(card_of, symbol):
    faults = [{"symbol": symbol, "code": 1}]
    assert why(card_of({}, faults=faults), "unhealthy") == "driver_error"
    assert card_of({}, missing=[symbol])["unhealthy"] is False


@pytest.mark.parametrize("vendor", ["thead", "hygon", "metax", "iluvatar", "mthreads", "ascend"])
def test_a_running_card_does_not_draw_0_watts(card_of):
    assert why(card_of({"power_milliwatts": 0}), "powerUsageWatts") == "unsupported"


@pytest.mark.parametrize("vendor", ["nvidia", "thead"])
def test_no_samples_in_mig_mode_does_not_mean_idle(card_of):
    faults = [{"symbol": "*GetProcess*Utilization*", "code": 6}]
    card = card_of({"mig_instances": [{}], "processes": [{"sm_percent": 50}]}, faults=faults)
    assert why(card["processes"][0], "coresUtilizationPercent") == "unsupported"
    assert why(card, "measuresProcessCores") == "unsupported"


@pytest.mark.parametrize("vendor", ["nvidia", "thead"])
@pytest.mark.parametrize("key", ["encoder_percent", "decoder_percent"])
def test_an_impossible_engine_costs_only_the_engines(card_of, key):
    (row,) = card_of({"processes": [{"sm_percent": 55, key: 2**32 - 1}]})["processes"]
    assert (row["coresUtilizationPercent"], why(row, "engines")) == (55, "invalid_data")
