"""Prints the HSA runtime's GPU agents as JSON. `agents.py` runs this in a child process."""

from __future__ import annotations

import ctypes
import json
import os
from collections.abc import Sequence
from ctypes import CFUNCTYPE, c_int, c_uint64, c_void_p
from typing import NamedTuple, NoReturn

from accelscope.model.absent import Absent
from accelscope.model.reading import CallLog
from accelscope.vendors.common.kfd import PROBE_NAME
from accelscope.vendors.common.library import Calls, die_with_parent, load
from accelscope.vendors.hygon import abi

_PR_SET_NAME = 15
_GET = ["hsa_agent_get_info"]


class Agent(NamedTuple):
    """One GPU as HSA describes it. A field is None if the runtime failed or left it empty."""

    domain: int | None
    location: int | None  # The packed PCI address in 32 bits, without the domain.
    product: str | None
    architecture: str | None
    compute_units: int | None


def main(libraries: Sequence[str]) -> NoReturn:
    """Prints one line of JSON with the outcome of each call and the agents, and exits."""
    die_with_parent()
    ctypes.CDLL(None).prctl(_PR_SET_NAME, PROBE_NAME.encode())
    with open(os.dup(1), "w") as reply:
        os.dup2(2, 1)  # Keep the library's own output out of the reply.
        answers: CallLog = {}
        library = load(libraries, [], answers)
        agents = (
            [] if isinstance(library, Absent) else _agents(Calls(library, abi.HSA_CODES, answers))
        )
        print(json.dumps([answers, agents]), file=reply)
    os._exit(0)  # Skip hsa_shut_down, which could hang. The kernel frees HSA's resources.


def _agents(calls: Calls) -> list[Agent]:
    handles: list[c_uint64] = []

    def visit(handle: int, _: object) -> int:
        handles.append(c_uint64(handle))
        return 0

    if calls.call("hsa_init"):
        return []
    calls.call("hsa_iterate_agents", CFUNCTYPE(c_int, c_uint64, c_void_p)(visit), None)
    return [
        Agent(
            _number(calls, agent, abi.HSA_AMD_AGENT_INFO_DOMAIN),
            _number(calls, agent, abi.HSA_AMD_AGENT_INFO_BDFID),
            _text(calls, agent, abi.HSA_AMD_AGENT_INFO_PRODUCT_NAME),
            _text(calls, agent, abi.HSA_AGENT_INFO_NAME),
            _number(calls, agent, abi.HSA_AMD_AGENT_INFO_COMPUTE_UNIT_COUNT) or None,
        )
        for agent in handles
        if _number(calls, agent, abi.HSA_AGENT_INFO_DEVICE) == abi.HSA_DEVICE_TYPE_GPU
    ]


def _number(calls: Calls, agent: c_uint64, attribute: int) -> int | None:
    number = calls.number(_GET, agent, attribute)
    return None if isinstance(number, Absent) else number


def _text(calls: Calls, agent: c_uint64, attribute: int) -> str | None:
    text = ctypes.create_string_buffer(abi.TEXT_SIZE)
    refusal = calls.status(_GET, agent, attribute, text)
    return None if refusal else text.value.decode(errors="replace").strip() or None
