"""Benchmarks each card, and writes a signed report of the results."""

from __future__ import annotations

import signal
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from accelscope.cli.options import Options, Parser, settings_of
from accelscope.cli.output import WrongUsage, conclude, warn
from accelscope.cli.report_flags import declare_signer, plain_failures, signer_of
from accelscope.cli.shared_flags import add_display_flags, terminal_of
from accelscope.model.snapshot import label_of
from accelscope.model.times import duration_seconds
from accelscope.reports.format import PARTIAL, checked_challenge

if TYPE_CHECKING:
    from accelscope.appraisal.run import Appraisal
    from accelscope.appraisal.run_verdict import DeviceVerdict
    from accelscope.appraisal.targets import Discovery
    from accelscope.reports.writer import RunWriter

EXAMPLES = """\
  accelscope appraise                          every card, or the CPU if none
  accelscope appraise --duration 5             a quick run: burst rates only
  accelscope appraise --burn 1h                then load all cards for an hour
  accelscope appraise --device 0 --ambient 22 --key fleet.pem --out gpu-7
"""
_LONGEST_SECONDS, _LONGEST_BURN_SECONDS = 7200, 7 * 86_400


def declare(parser: Parser) -> None:
    parser.value(
        "--out", "DIR", _folder, "appraisal", "the folder for the reports (default: appraisal)"
    )
    parser.values(
        "--device",
        "CARD",
        "measure only this card: an id, a bus address, VENDOR:INDEX, an index, or cpu",
    )
    engines = ("auto", "torch", "cuda", "vulkan", "opencl", "cpu")
    parser.choice(
        "--engine",
        engines,
        "auto",
        "what runs the benchmark (default: auto, which tries torch, cuda, vulkan and then opencl)",
    )
    parser.value(
        "--duration",
        "SECONDS",
        _duration,
        None,
        "how long to run each card under load; less than 60 makes a quick run (default: until it "
        "is thermally steady)",
    )
    meaning = "afterwards, load all cards at once for at least this long, such as 30m or 12h"
    parser.value("--burn", "DURATION", _burn, None, meaning)
    parser.value(
        "--ambient",
        "CELSIUS",
        _celsius,
        None,
        "the room's air temperature (default: an inlet sensor's, or else ask on a terminal)",
    )
    parser.switch("--force", "measure a card even if it is, or may be, in use", has_variable=False)
    parser.switch("--json", "print the verdicts and the reports' paths as JSON")
    parser.heading("signing")
    declare_signer(parser)
    meaning = "a phrase from the buyer, to sign into the reports so that they are provably new"
    parser.value("--challenge", "TEXT", checked_challenge, None, meaning)
    parser.switch("--unsigned", "do not sign the reports; `accelscope sign` can sign them later")
    add_display_flags(parser)


def run(options: Options) -> int:
    from accelscope.appraisal import ambient, forecast, identity, run_verdict
    from accelscope.appraisal.context import MOST_HEATING_SECONDS, STEADY_SECONDS
    from accelscope.appraisal.progress import Progress
    from accelscope.appraisal.run import Appraisal, starter
    from accelscope.appraisal.targets import discover
    from accelscope.appraisal.telemetry import Telemetry
    from accelscope.host.claims import Claims
    from accelscope.reports.writer import RunWriter

    signal.signal(signal.SIGTERM, signal.default_int_handler)
    started, start = time.time(), starter(options.timeout)
    signer = None if options.unsigned else signer_of(options)
    with plain_failures(), Telemetry(settings_of(options)) as telemetry:
        try:
            found = discover(telemetry, start, options.engine, options.device, options.force)
        except ValueError as problem:
            raise WrongUsage(str(problem)) from None
        unreached = list(run_verdict.unreached(found, telemetry))
        _warn_about_unreached(found)
        heating = options.duration or MOST_HEATING_SECONDS
        may_ask = bool(found.chosen) and heating >= STEADY_SECONDS
        air = ambient.find(telemetry.host, options.ambient, may_ask)
        gaps = forecast.why_partial(telemetry.host, found, air.celsius, heating)
        if gaps and found.chosen:
            warn(f'the reports will be version "{PARTIAL}", because {"; ".join(gaps)}')
        progress, claim = Progress(sys.stderr, time.monotonic), Claims(telemetry.host).take
        limits = options.duration, air.celsius, options.force, options.burn
        appraisal = Appraisal(found, telemetry, start, claim, time, progress, *limits)
        box = identity.box(telemetry.host, found, started, air, options.challenge)
        paths = []
        if found.chosen:
            with RunWriter(options.out, box, signer) as writer:
                paths = _write_each(appraisal, writer)
    devices = [*appraisal.judged, *unreached]
    outcome = run_verdict.outcome(devices, found.engine_problems)
    if options.json:
        return conclude(outcome, _document(devices, paths))
    if paths:
        from accelscope.cli.output import write
        from accelscope.reports.verification import verify
        from accelscope.views.reports.facts import overview
        from accelscope.views.reports.text import summary_text

        written = verify(paths, [signer.public_key] if signer else None)
        write(summary_text(overview(written), terminal_of(options)))
    return conclude(outcome)


def _warn_about_unreached(found: Discovery) -> None:
    """Warns now about cards that cannot be measured, since the verdict may be an hour away."""
    from accelscope.appraisal.targets import address_of

    for address, fault in found.faults.items():
        warn(f"{address} cannot be measured: {fault}")
    if sound := [card for card in found.unreachable_cards if address_of(card) not in found.faults]:
        names = ", ".join(map(label_of, sound))
        warn(f"no engine reaches {names}{found.engine_problems_text}")
    for why in found.unresolved_names.values():
        warn(why)
    for name, why in found.incomplete_lists.items():
        warn(f"{name}: {why}")


def _document(devices: list[DeviceVerdict], paths: list[Path]) -> dict[str, object]:
    return {
        "schema": 1,
        "devices": [
            {"device": name, "verdict": result.verdict.value, "detail": result.summary}
            for name, result, _ in devices
        ],
        "reports": [*map(str, paths)],
    }


def _write_each(appraisal: Appraisal, writer: RunWriter) -> list[Path]:
    """Measures the cards, and writes each report as its card finishes."""
    paths: list[Path] = []
    try:
        for result in appraisal.results():
            paths.append(writer.add(*result))
            appraisal.progress.say(f"wrote {paths[-1]}", of_device=False)
            if writer.earlier and len(paths) == 1:
                warn(f"the folder's previous run is now in {writer.earlier}")
    except KeyboardInterrupt:
        appraisal.progress.clear()
        kept = f"kept {', '.join(map(str, paths))}" if paths else "no card had finished"
        warn(f"interrupted; {kept}")
        raise
    return paths


def _folder(text: str) -> str:
    if not text:
        raise ValueError("it names no folder")
    return text


def _duration(text: str) -> float:
    return _within(text, 1, _LONGEST_SECONDS, "seconds", duration_seconds)


def _burn(text: str) -> float:
    if not 1 <= (seconds := duration_seconds(text)) <= _LONGEST_BURN_SECONDS:
        raise ValueError(f"{text!r} is not a duration from 1s to 7d")
    return seconds


def _celsius(text: str) -> float:
    from accelscope.appraisal.ambient import checked_celsius

    return checked_celsius(text)


def _within(
    text: str, least: float, most: float, unit: str, parse: Callable[[str], float] = float
) -> float:
    try:
        if least <= (value := parse(text)) <= most:
            return value
    except ValueError:
        pass
    raise ValueError(f"{text!r} is not a number from {least} to {most} {unit}")
