"""Finds the temperature of the air that enters the machine: from hwmon, IPMI or the user."""

from __future__ import annotations

import os
import re
import select
import sys
from collections.abc import Iterator
from typing import NamedTuple

from accelscope.host.children import find_tool, run_tool
from accelscope.host.files import Host
from accelscope.model.absent import Absent, Reason

_LEAST, _MOST = -50, 70
_HWMON = "/sys/class/hwmon"
_IPMI_DEVICES = ("/dev/ipmi0", "/dev/ipmi/0", "/dev/ipmidev/0")
_IPMI_SECONDS, _ANSWER_SECONDS = 30, 60
# A label with any other word, such as "PSU1 Inlet" or "Coolant Inlet", is not of the room's air.
_PLAIN_WORDS = {"temp", "temperature", "air", "system", "sys", "board", "chassis", "front", "panel"}
# On a desktop or laptop, hwmon's "Ambient" is a sensor on the mainboard.
_HWMON_WORDS = {"inlet", "intake"}
_IPMI_WORDS = {*_HWMON_WORDS, "ambient", "amb", "panel"}
_READING = r"(-?[0-9]{1,3}(?:\.[0-9]+)?) degrees C"


class Ambient(NamedTuple):
    """The air temperature, and where it came from."""

    celsius: float | Absent
    source: str | None = None


def checked_celsius(text: str) -> float:
    try:
        if _LEAST <= (value := float(text)) <= _MOST:
            return value
    except ValueError:
        pass
    raise ValueError(f"{text!r} is not a number from {_LEAST} to {_MOST} degrees Celsius")


def find(host: Host, given: float | None, may_ask: bool) -> Ambient:
    """Returns the given temperature, else a sensor's, else the user's answer on a terminal."""
    if given is not None:
        return Ambient(given, "--ambient")
    sensed = _coolest(_hwmon(host)) or _ipmi(host)
    if isinstance(sensed.celsius, Absent) and may_ask and (answer := _ask()) is not None:
        return Ambient(answer, "typed at the prompt")
    return sensed


def _is_air(label: str, meant: set[str]) -> bool:
    words = set(re.findall("[a-z]+", label.lower()))
    return bool(words & meant) and words <= _IPMI_WORDS | _PLAIN_WORDS


def _coolest(readings: Iterator[tuple[float, str]]) -> Ambient | None:
    """Chooses the sensor that the machine warms least. One that is not wired up often reads 0."""
    found = min((each for each in readings if 0 < each[0] <= _MOST), default=None)
    return Ambient(*found) if found else None


def _hwmon(host: Host) -> Iterator[tuple[float, str]]:
    for chip in (f"{_HWMON}/{name}" for name in host.names(_HWMON)):
        if host.exists(f"{chip}/device/class"):  # A PCI card's inlet is inside the machine.
            continue
        for name in host.names(chip):
            if re.fullmatch("temp[0-9]+_label", name):
                label = host.text(f"{chip}/{name}")
                if isinstance(label, str) and _is_air(label, _HWMON_WORDS):
                    value = host.integer(f"{chip}/{name.removesuffix('label')}input")
                    if isinstance(value, int):
                        yield value / 1000, f"hwmon: {label[:80]}"


def _ipmi(host: Host) -> Ambient:
    """Asks the machine's own management controller, through ipmitool."""

    def absent(reason: Reason, why: str) -> Ambient:
        return Ambient(Absent(reason, f"{why}; give --ambient"))

    device = next(filter(host.exists, _IPMI_DEVICES), None)
    if device is None:
        return absent(Reason.NOT_REQUESTED, "no sensor reads the inlet air")
    if not os.access(host.path(device), os.R_OK | os.W_OK):
        return absent(Reason.PERMISSION, f"IPMI may have an inlet sensor, but {device} needs root")
    tool = find_tool("ipmitool", ("/usr/bin", "/usr/sbin"))
    if isinstance(tool, Absent):
        return absent(tool.reason, "IPMI may have an inlet sensor, but ipmitool is not installed")
    command = [tool, "-I", "open", "sdr", "type", "Temperature"]
    try:
        ran = run_tool(command, {**os.environ, "LC_ALL": "C"}, _IPMI_SECONDS)
    except OSError as error:
        return absent(Reason.DRIVER_ERROR, f"ipmitool cannot start: {error.strerror}")
    if found := _coolest(_ipmi_readings(ran.output)):
        return found
    if ran.failure:
        return absent(ran.failure.reason, f"ipmitool {ran.failure.detail}")
    return absent(Reason.UNSUPPORTED, "IPMI has no inlet sensor with a reading")


def _ipmi_readings(table: str) -> Iterator[tuple[float, str]]:
    """Parses rows of name, sensor number, status, entity and reading."""
    for line in table.splitlines():
        label, *rest = (cell.strip() for cell in line.split("|"))
        found = re.fullmatch(_READING, rest[3]) if len(rest) == 4 else None
        if found and _is_air(label, _IPMI_WORDS):
            yield float(found[1]), f"IPMI: {label[:80]}"


def _ask() -> float | None:
    """Asks on the terminal. With no answer in time, the run goes on, since it may be unattended."""
    try:
        if not (os.isatty(2) and os.tcgetpgrp(0) == os.getpgrp()):
            return None
    except OSError:  # The input is not this process's terminal.
        return None
    question = "No sensor reads the room's air. Its temperature in degrees C (Enter to skip): "
    while True:
        print(question, end="", file=sys.stderr, flush=True)
        is_answered = select.select([0], [], [], _ANSWER_SECONDS)[0]
        line = os.read(0, 4096).decode(errors="replace") if is_answered else ""
        if not line.endswith("\n"):
            print(file=sys.stderr)
        if not line.strip():
            return None
        try:
            return checked_celsius(line.strip().rstrip("cC\N{DEGREE SIGN} ").replace(",", "."))
        except ValueError as problem:
            print(problem, file=sys.stderr)
