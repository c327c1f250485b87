"""mx-smi inside an sGPU, where it prints no table of cards."""

from __future__ import annotations

from simulator.schema import Json

_RULE = f"+{'-' * 81}+"


def table(slices: list[tuple[Json, list[int]]]) -> str:
    lines = [
        "mx-smi  version: 2.3.4",
        "",
        "=================== MetaX System Management Interface Log ===================",
        f"{'Attached GPUs':<50}: {len(slices)}",
        "",
        _RULE,
        f"| {'Sliced GPU':<80}|",
        f"|{'-' * 36}+{'-' * 21}+{'-' * 22}|",
        f"| Minor    GPU    sGPU-Id    Compute | {'Vram Quota':<20}| {'sGPU-Util':<21}|",
        f"|{'=' * 36}+{'=' * 21}+{'=' * 22}|",
    ]
    for made, (quota, cores, minor, _, used, busy) in slices:
        names = f"{minor:03}      {made['card']:<7}{made['id']:<11}{f'{cores}%':<8}"
        lines.append(f"| {names}| {f'{used >> 20}/{quota} MiB':<20}| {f'{busy}%':<21}|")
    return "\n".join([*lines, _RULE, "", "End of Log", ""])
