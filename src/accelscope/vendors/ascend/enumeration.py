"""Lists the Ascend chips, each as the ids that DCMI's calls take for it.

The `dcmi_*` API takes a card id and a chip id. The flat `dcmiv2_*` API takes one device id.
"""

from __future__ import annotations

import threading
import time
from ctypes import byref, c_int
from functools import partial

from accelscope.model.absent import Absent, Reason
from accelscope.model.reading import PENDING
from accelscope.vendors.ascend import abi
from accelscope.vendors.ascend.forked_call import ForkedCall
from accelscope.vendors.common.library import Calls

_COUNT = "dcmi_get_device_num_in_card"
_MAX_CHIPS = 16
_GRACE_SECONDS = 0.5  # How long to wait for the other cards once the first has answered.


def flat_chips(calls: Calls) -> list[tuple[int, ...]] | Absent:
    """Lists the chips under the flat `dcmiv2_*` API."""
    ids = _ids(calls, "dcmiv2_get_device_list", count_first=False)
    return ids if isinstance(ids, Absent) else [(device,) for device in ids]


def count_chips(calls: Calls, card: int) -> int | Absent:
    count = calls.number([_COUNT], card, kind=c_int)
    if isinstance(count, int) and not 0 < count <= _MAX_CHIPS:
        return Absent(Reason.INVALID_DATA, f"the driver counts {count} chips on card {card}")
    return count


class ChipEnumerator:
    """Lists the chips under the `dcmi_*` API, even if a card hangs.

    Each card is asked for its number of chips only once, in a fork, because the library fixes that
    number when it starts.
    """

    def __init__(self, calls: Calls) -> None:
        self._calls = calls
        self._count_calls: dict[int, ForkedCall[int]] = {}
        self._first_finished = threading.Event()

    def chips(self) -> list[tuple[int, ...]] | Absent:
        cards = _ids(self._calls, "dcmi_get_card_list", count_first=True)
        if isinstance(cards, Absent):
            return cards
        counts = self._counts(cards)
        # A host's cards are alike, so assume that a card that did not answer has as many chips as
        # the others. Each chip's reading asks again, and reports the fault or drops the chip.
        usual = max(counts.values(), default=1)
        return [(card, chip) for card in cards for chip in range(counts.get(card, usual))]

    def _counts(self, cards: list[int]) -> dict[int, int]:
        deadline = time.monotonic()
        if new := [card for card in cards if card not in self._count_calls]:
            self._calls.answers[_COUNT] = PENDING
            for card in new:
                ask = partial(count_chips, card=card)
                self._count_calls[card] = ForkedCall(
                    self._calls, _COUNT, ask, self._first_finished.set
                )
            self._first_finished.wait()
            deadline = time.monotonic() + _GRACE_SECONDS
        results = {card: self._count_calls[card].result(deadline) for card in cards}
        counts = {card: count for card, count in results.items() if isinstance(count, int)}
        self._calls.answers[_COUNT] = f"ok for {len(counts)} of {len(cards)} cards, when listing"
        return counts


def _ids(calls: Calls, symbol: str, count_first: bool) -> list[int] | Absent:
    ids, count = (c_int * abi.MAX_CARD_NUM)(), c_int(-1)
    outputs = (byref(count), ids) if count_first else (ids, byref(count))
    if refusal := calls.status([symbol], *outputs, abi.MAX_CARD_NUM):
        return refusal
    if not 0 <= count.value <= abi.MAX_CARD_NUM:
        return Absent(Reason.INVALID_DATA, f"{symbol} counts {count.value} devices")
    return list(dict.fromkeys(ids[: count.value]))
