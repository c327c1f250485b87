import copy

import jsonschema
import pytest

from accelscope.model.decode import decode_snapshot
from accelscope.sampling.recording import demo
from simulator import named
from support import read, valid

GOOD = next(iter(demo())).to_dict()


@pytest.mark.parametrize("scenario", named())
def test_every_scenario_validates_and_survives_decoding(simulate, scenario):
    snapshot = read(simulate(scenario), "--timeout", 2)
    assert decode_snapshot(snapshot).to_dict() == snapshot


@pytest.mark.parametrize(
    "change",
    [
        {"memoryUsedBytes": None},
        {"fanPercent": 0},
        {"coresUtilizationPercent": 101},
        {"name": ""},
        {"processes": None},
        {"absent": {"fanPercent": {"reason": "whatever", "detail": "x"}}},
    ],
    ids=str,
)
def test_the_schema_refuses_what_breaks_the_rule(change):
    bad = copy.deepcopy(valid(GOOD))
    bad["accelerators"][0] |= change
    with pytest.raises(jsonschema.ValidationError):
        valid(bad)
