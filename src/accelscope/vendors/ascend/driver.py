"""Opens DCMI, and takes a complete reading of an Ascend chip.

Each chip appears as one card in the snapshot.
"""

from __future__ import annotations

from typing import NamedTuple

from accelscope.host import pci
from accelscope.host.files import Host
from accelscope.model.absent import Absent, Reason, is_not_offered
from accelscope.model.reading import CallLog, CardReading, CardRequest, unread
from accelscope.vendors.ascend import abi
from accelscope.vendors.ascend.chip import Chip, bus_address, chip_name, die_id, logic_id
from accelscope.vendors.ascend.enumeration import ChipEnumerator, count_chips, flat_chips
from accelscope.vendors.ascend.figures import chip_figures
from accelscope.vendors.ascend.forked_call import ForkedCall
from accelscope.vendors.ascend.health import Alarms, chip_health, raised_codes
from accelscope.vendors.ascend.processes import NO_COMPUTE, chip_processes
from accelscope.vendors.ascend.vnpu import vnpus
from accelscope.vendors.catalog import ASCEND
from accelscope.vendors.common.library import Calls, load

_NOT_AN_NPU = CardReading({}, [], foreign=True)
_NO_VNPU = Absent(Reason.UNSUPPORTED, "the driver does not say which vNPU it runs in")
_NOT_WATCHED = Absent(Reason.NOT_REQUESTED, "only a long-running command counts error codes")


class Baseline(NamedTuple):
    """What one reading of a chip saves for the next."""

    die: str | None = None
    address: str | None = None
    alarms: Alarms = Alarms()


def open_driver(host: Host, answers: CallLog) -> DcmiDriver | Absent:
    """Loads DCMI, and initializes whichever of its two APIs this generation of chips accepts."""
    library = load(ASCEND.sonames, ASCEND.directories, answers, host=host)
    if isinstance(library, Absent):
        return library
    calls = Calls(library, abi.CODES, answers)
    refusal = calls.status(["dcmi_init"])
    if refusal is None:
        return DcmiDriver(host, calls, is_flat=False)
    flat_refusal = calls.status(["dcmiv2_init"])
    if flat_refusal is None:
        return DcmiDriver(host, calls, is_flat=True)
    # Each generation rejects the other's API as unsupported, so report the other error.
    why = refusal if is_not_offered(flat_refusal) else flat_refusal
    if why.reason is Reason.DEVICE_LOST:  # At init, "not ready" refers to the driver.
        return Absent(Reason.DRIVER_ERROR, why.detail)
    return why


class DcmiDriver:
    """The driver for Ascend chips. A card's key is the chip's ids, joined by a colon."""

    def __init__(self, host: Host, calls: Calls, is_flat: bool) -> None:
        self._host = host
        self.calls = calls
        self._enumerator = None if is_flat else ChipEnumerator(calls)
        # The library asks the first chip for the version, so that chip could hang every reading.
        symbol = "dcmiv2_get_driver_version" if is_flat else "dcmi_get_driver_version"
        self._version = ForkedCall(
            calls, symbol, lambda own: own.text([symbol], size=abi.TEXT_SIZE)
        )

    def cards(self) -> list[str] | Absent:
        chips = self._enumerator.chips() if self._enumerator else flat_chips(self.calls)
        if isinstance(chips, Absent):
            return chips
        return [":".join(map(str, ids)) for ids in chips]

    def close(self) -> None:
        """Does nothing, because DCMI has no shutdown call."""

    def read(self, request: CardRequest) -> CardReading:
        calls = Calls(self.calls.library, abi.CODES, request.answers)
        chip = Chip(calls, tuple(map(int, request.card.split(":"))))
        baseline: Baseline = request.baseline or Baseline()
        chips_on_card = self._asleep(baseline.address) or _chips_on_card(chip)
        if isinstance(chips_on_card, Absent):
            return unread(chips_on_card)
        if not is_an_npu(chip, chips_on_card):
            return _NOT_AN_NPU
        if isinstance(index := logic_id(chip), int):
            request.identify({"index": index})

        # DCMI does not list cards in PCI order, so the chip must be asked for its address.
        address = bus_address(chip, self._host)
        if isinstance(address, str):
            baseline = baseline._replace(address=address)
        sleeping = self._asleep(baseline.address)
        die = sleeping or die_id(chip)
        if isinstance(die, str) and die != baseline.die:
            baseline = Baseline(die, baseline.address)
        own_id = baseline.die or _id_without_a_die(chip, baseline.address)
        request.identify({"id": own_id or die, "bus_address": address})
        if sleeping:
            return unread(sleeping)._replace(baseline=baseline)
        name = chip_name(chip)
        request.identify({"name": name})

        figures = chip_figures(chip, name, chips_on_card)
        if isinstance(address, str) and self._host.exists(folder := f"{pci.DEVICES}/{address}"):
            figures |= pci.link_figures(self._host, folder)
        raised = raised_codes(chip)
        figures |= chip_health(chip, raised, figures["ecc_uncorrected_errors"])
        if not request.round.long_running:
            raised = _NOT_WATCHED
        if not isinstance(raised, Absent):
            baseline = baseline._replace(alarms=baseline.alarms.after(raised))
        figures["error_events"] = raised if isinstance(raised, Absent) else baseline.alarms.events
        figures["partitions"] = vnpus(chip, own_id or f"{ASCEND.name}-{request.card}")
        listed = chip_processes(chip, _NO_VNPU if figures["partitions"] else None)
        figures["driver_version"] = self._driver_version(request)
        return CardReading(
            figures, *listed, baseline=baseline, memory_answer=True, cores_answer=NO_COMPUTE
        )

    def _asleep(self, address: str | None) -> Absent | None:
        return pci.asleep(self._host, f"{pci.DEVICES}/{address}") if address else None

    def _driver_version(self, request: CardRequest) -> str | Absent:
        version = self._version.result(self._version.started + request.round.timeout / 4)
        for symbol, answer in self._version.answers.items():
            request.answers[symbol] = answer
        return version


def _chips_on_card(chip: Chip) -> int | Absent:
    return 1 if chip.is_flat else count_chips(chip.calls, chip.ids[0])


def is_an_npu(chip: Chip, chips_on_card: int) -> bool:
    """Tells whether a unit exists and is an NPU.

    A unit whose type cannot be read counts as an NPU, so that its fault is shown.
    """
    if not chip.is_flat and chip.ids[1] >= chips_on_card:
        return False
    kind = chip.number("type")
    return isinstance(kind, Absent) or kind == abi.NPU_TYPE


def _id_without_a_die(chip: Chip, address: str | None) -> str | None:
    """Makes a unique id for a chip without a die id, or returns None if the default id will do.

    The default id is the bus address, which the chips of one card may share.
    """
    if chip.is_flat or chip.ids[1] == 0 or address is None:
        return None
    return f"{ASCEND.name}-{address}-chip{chip.ids[1]}"
