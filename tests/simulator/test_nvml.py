"""The simulated NVML refuses what the header says a real one refuses."""

from __future__ import annotations

import contextlib
import ctypes
import struct
import threading
import time
from collections.abc import Callable, Iterator
from ctypes import byref, c_uint, c_uint64, c_void_p

import pytest

from simulator import Machine

pytestmark = pytest.mark.slow

OK, UNINITIALIZED, INVALID, UNSUPPORTED, NO_PERMISSION = range(5)
NOT_FOUND, TOO_SMALL, TIMEOUT, LOST, VERSION_MISMATCH = 6, 7, 10, 15, 25
TWO_PROCESSES = {"processes": [{"pid": 11, "memory_bytes": 5}, {"pid": 22, "memory_bytes": None}]}


class Nvml:
    """Each machine has its own copy of the library, so tests in one process share nothing."""

    def __init__(self, machine: Machine) -> None:
        self.machine = machine
        self.library = ctypes.CDLL(str(machine.folder / "lib" / "libnvidia-ml.so.1"))

    def __getattr__(self, name: str) -> Callable[..., int]:
        return getattr(self.library, f"nvml{name}")

    @property
    def section(self) -> dict:
        return self.machine.scenario["nvidia"]

    def handle(self, index: int = 0) -> c_void_p:
        handle = c_void_p()
        assert self.DeviceGetHandleByIndex_v2(index, byref(handle)) == OK
        return handle

    def power(self, handle: c_void_p | None) -> int:
        return self.DeviceGetPowerUsage(handle, byref(c_uint()))

    def samples(self, last_seen: int) -> tuple[int, list[tuple[int, int]]]:
        out, count = ctypes.create_string_buffer(32 * 8), c_uint(8)
        ask = self.DeviceGetProcessUtilization
        code = ask(self.handle(), out, byref(count), c_uint64(last_seen))
        return code, [] if code else list(struct.iter_unpack("I12xI12x", out))[: count.value]


Start = Callable[..., Nvml]


@pytest.fixture
def start() -> Iterator[Start]:
    with contextlib.ExitStack() as stack:

        def started(*cards: dict, init: bool = True, **section: object) -> Nvml:
            scenario = {"log_calls": True, "nvidia": {"cards": list(cards or [{}]), **section}}
            nvml = Nvml(stack.enter_context(Machine(scenario)))
            assert not init or nvml.Init_v2() == OK
            return nvml

        yield started


def in_thread(target: Callable[..., object], *arguments: object) -> threading.Thread:
    thread = threading.Thread(target=target, args=arguments, daemon=True)
    thread.start()
    return thread


def test_init_is_counted_and_the_last_shutdown_spoils_handles(start: Start) -> None:
    nvml = start(init=False)
    assert nvml.DeviceGetCount_v2(byref(c_uint())) == UNINITIALIZED
    assert nvml.Init_v2() == nvml.InitWithFlags(0) == OK
    handle = nvml.handle()
    assert (nvml.Shutdown(), nvml.power(handle)) == (OK, OK)
    assert (nvml.Shutdown(), nvml.power(handle)) == (OK, UNINITIALIZED)
    assert nvml.Shutdown() == UNINITIALIZED
    assert (nvml.Init(), nvml.power(handle)) == (OK, INVALID)


def test_bad_handles_are_refused_and_logged(start: Start) -> None:
    nvml = start()
    for handle in (None, c_void_p(1), c_void_p(nvml.handle().value + 1)):
        assert nvml.power(handle) == INVALID
        assert nvml.machine.calls()[-1].bad_handle
    assert nvml.DeviceGetHandleByIndex_v2(1, byref(c_void_p())) == INVALID


@pytest.mark.parametrize("name", ["MemoryInfo_v2", "TemperatureV", "ProcessesUtilizationInfo"])
def test_a_version_word_is_required(start: Start, name: str) -> None:
    nvml = start()
    out = ctypes.create_string_buffer(64)
    assert getattr(nvml, f"DeviceGet{name}")(nvml.handle(), out) == VERSION_MISMATCH


def test_text_needs_room_for_its_terminator(start: Start) -> None:
    nvml = start({"name": "four"})
    out = ctypes.create_string_buffer(5)
    assert [nvml.DeviceGetName(nvml.handle(), out, size) for size in (4, 5)] == [TOO_SMALL, OK]


def test_a_list_says_how_many_rows_it_needs(start: Start) -> None:
    nvml = start(TWO_PROCESSES, {})
    ask, count = nvml.DeviceGetComputeRunningProcesses_v3, c_uint(0)
    assert (ask(nvml.handle(1), byref(count), None), count.value) == (OK, 0)
    assert (ask(nvml.handle(0), byref(count), None), count.value) == (TOO_SMALL, 2)
    assert ask(nvml.handle(0), byref(count), None) == INVALID


@pytest.mark.parametrize(
    ("driver", "suffix", "size"),
    [(24, "", 16), (24, "_v2", 24), (24, "_v3", 24), (32, "_v2", 24), (32, "_v3", 32)],
)
def test_each_list_version_has_its_row_size(
    start: Start, driver: int, suffix: str, size: int
) -> None:
    nvml = start(TWO_PROCESSES, process_row_bytes=driver)
    out = ctypes.create_string_buffer(b"\xaa" * 100, 100)
    ask = getattr(nvml, f"DeviceGetComputeRunningProcesses{suffix}")
    assert ask(nvml.handle(), byref(c_uint(2)), out) == OK
    assert [struct.unpack_from("IQ", out, at) for at in (0, size)] == [(11, 5), (22, 2**64 - 1)]
    assert set(out.raw[2 * size :]) == {0xAA}
    assert hasattr(nvml, "DeviceGetConfComputeMemSizeInfo")
    assert hasattr(nvml, "DeviceGetRunningProcessDetailList") == (driver == 24)


def test_missing_symbols_are_not_exported(start: Start) -> None:
    nvml = start(missing=["*MemoryInfo_v?", "nvmlInit"])
    assert hasattr(nvml, "DeviceGetMemoryInfo")
    for name in ("nvmlDeviceGetMemoryInfo_v2", "nvmlInit", "sim_enter"):
        assert not hasattr(nvml.library, name)


def test_samples_honour_the_last_seen_stamp(start: Start) -> None:
    old = {"pid": 8, "age_seconds": 60, "sm_percent": 250}
    stubborn = {**old, "pid": 9, "ignores_last_seen": True}
    processes = [{"pid": 6}, {"pid": 7, "sm_percent": 40}]
    nvml = start({"processes": processes, "samples": [old, stubborn]})
    assert nvml.samples(0) == (OK, [(7, 40), (8, 250), (9, 250)])
    assert nvml.samples(int((time.time() - 30) * 1e6)) == (OK, [(7, 40), (9, 250)])


def test_an_idle_card_sizes_a_buffer_and_then_finds_no_samples(start: Start) -> None:
    nvml = start(TWO_PROCESSES)
    probe = nvml.DeviceGetProcessUtilization(nvml.handle(), None, byref(c_uint()), c_uint64(0))
    assert (probe, nvml.samples(0)) == (TOO_SMALL, (NOT_FOUND, []))


def test_a_mig_card_has_holes_and_refuses_utilisation(start: Start) -> None:
    nvml = start({"mig_instances": [{"slot": 1}], "mig_list_needs_privilege": True})
    parent, child = nvml.handle(), c_void_p()
    codes = [nvml.DeviceGetMigDeviceHandleByIndex(parent, n, byref(child)) for n in (0, 1, 7)]
    assert codes == [NOT_FOUND, OK, INVALID]
    assert nvml.DeviceGetUtilizationRates(parent, byref(c_uint64())) == UNSUPPORTED
    assert nvml.samples(0)[0] == nvml.power(child) == UNSUPPORTED
    ask = nvml.DeviceGetComputeRunningProcesses_v3
    assert [ask(each, byref(c_uint()), None) for each in (parent, child)] == [NO_PERMISSION, OK]


def test_a_card_is_lost_and_comes_back(start: Start) -> None:
    nvml = start({}, {})
    handles = [nvml.handle(0), nvml.handle(1)]
    for lost, code in ((True, LOST), (False, OK)):
        nvml.section["cards"][1]["lost"] = lost
        nvml.machine.update()
        assert [nvml.power(handle) for handle in handles] == [OK, code]
        assert nvml.DeviceGetHandleByIndex_v2(1, byref(c_void_p())) == code


def test_an_xid_appended_during_a_wait_is_delivered_once(start: Start) -> None:
    nvml = start({"xids": [13]})
    events, out = c_void_p(), ctypes.create_string_buffer(32)
    assert nvml.EventSetCreate(byref(events)) == OK
    assert nvml.DeviceRegisterEvents(nvml.handle(), c_uint64(8), events) == OK
    waiting = in_thread(nvml.EventSetWait_v2, events, out, 20_000)
    nvml.section["cards"][0]["xids"].append(79)
    nvml.machine.update()
    waiting.join()
    assert struct.unpack_from("PQQ", out) == (nvml.handle().value, 8, 79)
    assert nvml.EventSetWait_v2(events, out, 0) == TIMEOUT
    assert [nvml.EventSetFree(events) for _ in range(2)] == [OK, INVALID]


def test_throughput_and_a_delay_take_their_time(start: Start) -> None:
    nvml = start(faults=[{"symbol": "*PowerUsage", "action": "delay", "seconds": 0.05}])
    began = time.monotonic()
    assert nvml.DeviceGetPcieThroughput(nvml.handle(), 0, byref(c_uint())) == OK
    assert nvml.power(nvml.handle()) == OK
    assert time.monotonic() - began >= 0.07


def test_a_fault_strikes_only_its_card_and_its_turns(start: Start) -> None:
    fault = {"symbol": "*Power*", "card": 1, "code": 999, "after": 1, "times": 2}
    nvml = start({}, {}, faults=[fault])
    codes = []
    for _ in range(4):
        codes.append((nvml.power(nvml.handle(0)), nvml.power(nvml.handle(1))))
        nvml.machine.update()
    assert codes == [(OK, OK), (OK, 999), (OK, 999), (OK, OK)]


def test_a_failed_init_is_not_counted(start: Start) -> None:
    nvml = start(init=False, faults=[{"symbol": "nvmlInit*", "code": 9}])
    assert (nvml.Init_v2(), nvml.Shutdown()) == (9, UNINITIALIZED)


def test_a_growing_list_is_never_large_enough(start: Start) -> None:
    nvml = start(faults=[{"symbol": "*RunningProcesses*", "action": "grow", "rows": 3}])
    count, out = c_uint(10), ctypes.create_string_buffer(240)
    code = nvml.DeviceGetComputeRunningProcesses_v3(nvml.handle(), byref(count), out)
    assert (code, count.value) == (TOO_SMALL, 13)


@pytest.mark.parametrize("lock", [False, True])
def test_a_hang_lasts_until_cleared_and_its_lock_stops_other_cards(
    start: Start, lock: bool
) -> None:
    fault = {"symbol": "*Power*", "card": 1, "action": "hang", "until_cleared": True, "lock": lock}
    nvml = start({}, {}, faults=[fault])
    healthy = nvml.handle(0)
    hung = in_thread(nvml.power, nvml.handle(1))
    while nvml.machine.calls()[-1].symbol != "nvmlDeviceGetPowerUsage":
        time.sleep(0.01)
    nvml.machine.update()
    hung.join(0.2)
    other = in_thread(nvml.power, healthy)
    other.join(0.2 if lock else 20)
    assert (hung.is_alive(), other.is_alive()) == (True, lock)
    nvml.section["faults"].clear()
    nvml.machine.update()
    for thread in (hung, other):
        thread.join(20)
        assert not thread.is_alive()


def test_threads_never_see_half_an_update(start: Start) -> None:
    nvml = start({"utilization_percent": 0, "memory_activity_percent": 0})
    handle, seen, done = nvml.handle(), set(), threading.Event()

    def read() -> None:
        out = (c_uint * 2)()
        while not done.wait(0.0001):
            seen.add((nvml.DeviceGetUtilizationRates(handle, out), out[0] - out[1]))

    readers = [in_thread(read) for _ in range(4)]
    for percent in range(50):
        card = nvml.section["cards"][0]
        card["utilization_percent"] = card["memory_activity_percent"] = percent
        nvml.machine.update()
    done.set()
    for reader in readers:
        reader.join()
    assert seen == {(OK, 0)}
