"""The screen uses the model's rule for a card that gave no reading."""

from dataclasses import replace

from accelscope.model.absent import Absent, Reason
from accelscope.model.decode import decode_snapshot
from accelscope.tui.card_detail import facts
from accelscope.tui.lines import Painter
from accelscope.views.layout import Terminal
from support import read


def test_a_lost_card_is_explained_though_each_call_has_its_own_detail():
    card = decode_snapshot(read(None, "--demo")).accelerators[0]
    names = ("processes", "memory_used_bytes", "cores_utilization_percent", "temperature_celsius")
    lost = replace(card, **{name: Absent(Reason.DEVICE_LOST, f"no {name}") for name in names})
    lines = facts(Painter(Terminal(80, False, True), 80, {}), lost)
    assert ["".join(text for text, _ in line.spans).strip() for line in lines] == [
        "lost: no processes"
    ]
