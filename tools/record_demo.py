"""Records a minute of the simulator's `mixed` scenario as the file that `--demo` shows."""

from __future__ import annotations

import math
import os
import random
import time
from pathlib import Path
from typing import Any

import accelscope
from accelscope.sampling.recording import packed, packed_header
from simulator import Machine

TARGET = Path(__file__).parent.parent / "src/accelscope/sampling/demo.recording"
SECONDS = 60
LOST = range(38, 45)  # When the T-Head card is off the bus, which leaves a gap in its charts.


def loads(second: int, noise: random.Random) -> dict[str, float]:
    """Each repeats within the minute, so that the demo can loop."""
    turn = 2 * math.pi * second / SECONDS
    shapes = {
        "nvidia": 12 if second % 20 in (13, 14) else 96,  # Training, with a stop to save.
        "amd": 40 + 25 * math.sin(3 * turn),
        "thead": 60 + 30 * math.sin(2 * turn + 1),
        "cambricon": 70 if second % 10 < 4 else 8,
        "ascend": 55 + 40 * math.cos(turn),
    }
    return {name: min(max(load + noise.uniform(-4, 4), 1), 100) for name, load in shapes.items()}


def work(card: dict[str, Any], load: float, heat: float) -> None:
    process = card["processes"][0]
    process["cpu_ticks"] += round(40 + 1.5 * load)
    if card["utilization_percent"] == "auto":
        process["sm_percent"] = round(load)
    else:
        card["utilization_percent"] = round(load)
    limit = card.get("power_limit_milliwatts", 350_000)
    card["power_milliwatts"] = round(limit * (0.18 + 0.0078 * load) / 1000) * 1000
    card["temperature_celsius"] = round(36 + 0.38 * heat)


if __name__ == "__main__":
    noise, heats, readings = random.Random(1), {}, []
    with Machine("mixed") as machine:
        os.environ.update(machine.env)
        with accelscope.Monitor(slow_figures=True) as monitor:
            for second in range(-3, SECONDS):  # The first few give rates their baselines.
                due = time.monotonic() + 1
                for name, load in loads(second, noise).items():
                    heats[name] = 0.75 * heats.get(name, load) + 0.25 * load
                    work(machine.scenario[name]["cards"][0], load, heats[name])
                trainer = machine.scenario["nvidia"]["cards"][0]
                trainer["throttle_mask"] = 4 if trainer["power_milliwatts"] > 660_000 else 0
                trainer["pcie_rx_kilobytes_per_second"] = noise.randint(200_000, 900_000)
                machine.scenario["thead"]["cards"][0]["lost"] = second in LOST
                machine.update()
                readings.append(packed(monitor.sample().to_dict()))
                time.sleep(max(due - time.monotonic(), 0))
    TARGET.write_bytes(packed_header(1.0, simulated=True) + b"".join(readings[-SECONDS:]))
