"""Reads activity and PCIe traffic through GPM, NVML's profiling calls (Hopper and later)."""

from __future__ import annotations

import math
import struct
import time
from collections.abc import Sequence
from ctypes import Structure, byref, c_char_p, c_double, c_uint, c_void_p
from dataclasses import dataclass, replace

from accelscope.model.absent import Absent, Reason
from accelscope.model.figure import PERCENT, within
from accelscope.model.reading import Figures
from accelscope.model.snapshot import Activity, Partition
from accelscope.model.units import MIB
from accelscope.vendors.common.nvml import abi
from accelscope.vendors.common.nvml.dialect import Handle, NvmlCalls

# nvml.h: two samples must be more than 100 ms apart.
_SHORTEST_INTERVAL = 0.11
_VERSION = 1
_METRIC_MAX = 477
_METRIC_IDS = {
    "engine_percent": 1,
    "sm_percent": 2,
    "sm_occupancy_percent": 3,
    "tensor_percent": 5,
    "memory_percent": 10,
    "fp64_percent": 11,
    "fp32_percent": 12,
    "fp16_percent": 13,
}
# These are in MiB/s.
_TRAFFIC_IDS = {"pcie_transmit_bytes_per_second": 20, "pcie_receive_bytes_per_second": 21}
_IDS = (*_METRIC_IDS.values(), *_TRAFFIC_IDS.values())
_NO_GPM = Absent(Reason.UNSUPPORTED, "the card has no GPM counters, which came with Hopper")
_FIRST_SAMPLE = Absent(Reason.NO_BASELINE, "activity needs two samples of the counters")
_IN_MIG_MODE = Absent(Reason.UNSUPPORTED, "in MIG mode, see the partitions")


class Support(Structure):
    _fields_ = [("version", c_uint), ("isSupportedDevice", c_uint)]


class Metric(Structure):
    _fields_ = [
        ("metricId", c_uint),
        ("nvmlReturn", c_uint),
        ("value", c_double),
        ("metricInfo", c_char_p * 3),
    ]


class MetricsGet(Structure):
    _fields_ = [
        ("version", c_uint),
        ("numMetrics", c_uint),
        ("sample1", c_void_p),
        ("sample2", c_void_p),
        ("metrics", Metric * _METRIC_MAX),
    ]


_REQUEST = bytes(MetricsGet(_VERSION, len(_IDS), metrics=tuple(map(Metric, _IDS))))
# Each `Metric`'s return code and value. Reading them through ctypes takes several times as long.
_RESULTS = struct.Struct(f"4xId{Metric.metricInfo.size}x" * len(_IDS))


@dataclass
class _Sample:
    """One GPM sample, in a buffer that the library allocated."""

    buffer: c_void_p
    taken: float
    # Both are for the time between the sample before and this one.
    activity: Activity | Absent
    traffic: Figures | None


class Profiler:
    """Computes activity from consecutive GPM samples of one card, or of its GPU instances.

    The samples live in the library's buffers, so a new worker starts with no baseline.
    """

    def __init__(self) -> None:
        self._samples: dict[int | None, _Sample] = {}
        self._partition_ids: list[str] = []
        self.traffic: Figures | None = None  # Both PCIe figures, if the last `read` gave them.

    def read(
        self, calls: NvmlCalls, card: Handle, partitions: Sequence[Partition], is_mig: bool
    ) -> tuple[Activity | Absent, tuple[Partition, ...]]:
        """Returns the card's activity, and the partitions with their activity filled in."""
        self.traffic = None
        if (ids := [partition.id for partition in partitions]) != self._partition_ids:
            self.close(calls)  # A new instance may reuse an old instance's id.
            self._partition_ids = ids
        if why := calls.constant(_support, card)["why_not"]:
            return why, tuple(replace(partition, activity=why) for partition in partitions)
        if not is_mig:
            activity = self._activity(calls, card, None)
            if isinstance(activity, Activity):
                self.traffic = self._samples[None].traffic
            return activity, ()
        # Compute instances of one GPU instance share its counters.
        by_id = {
            number: number if isinstance(number, Absent) else self._activity(calls, card, number)
            for number in dict.fromkeys(partition.gpu_instance_id for partition in partitions)
        }
        return _IN_MIG_MODE, tuple(
            replace(partition, activity=by_id[partition.gpu_instance_id])
            for partition in partitions
        )

    @property
    def baseline_wait(self) -> float | None:
        """The seconds to wait for a second sample, or None if no figure is waiting for one."""
        is_first = any(sample.activity is _FIRST_SAMPLE for sample in self._samples.values())
        return _SHORTEST_INTERVAL if is_first else None

    def close(self, calls: NvmlCalls) -> None:
        while self._samples:
            calls.call("nvmlGpmSampleFree", self._samples.popitem()[1].buffer)

    def _activity(self, calls: NvmlCalls, card: Handle, instance: int | None) -> Activity | Absent:
        old = self._samples.get(instance)
        if old and time.monotonic() < old.taken + _SHORTEST_INTERVAL:
            return old.activity
        new = c_void_p()
        if refusal := calls.status(["nvmlGpmSampleAlloc"], byref(new)):
            return refusal
        if instance is None:
            refusal = calls.status(["nvmlGpmSampleGet"], card, new)
        else:
            refusal = calls.status(["nvmlGpmMigSampleGet"], card, instance, new)
        if refusal:
            calls.call("nvmlGpmSampleFree", new)
            return refusal
        activity, traffic = _between(calls, old.buffer, new) if old else (_FIRST_SAMPLE, None)
        self._samples[instance] = _Sample(new, time.monotonic(), activity, traffic)
        if old:
            calls.call("nvmlGpmSampleFree", old.buffer)
        return activity


def _support(calls: NvmlCalls, card: Handle) -> Figures:
    support = calls.struct({"nvmlGpmQueryDeviceSupport": lambda: Support(_VERSION)}, card)
    if isinstance(support, Absent):
        return {"why_not": support}
    return {"why_not": None if support.isSupportedDevice else _NO_GPM}


def _between(
    calls: NvmlCalls, first: c_void_p, second: c_void_p
) -> tuple[Activity | Absent, Figures | None]:
    """Computes the activity between two samples, and the PCIe traffic if the driver gives it."""
    request = MetricsGet.from_buffer_copy(_REQUEST)
    request.sample1, request.sample2 = first, second
    if refusal := calls.status(["nvmlGpmMetricsGet"], byref(request)):
        return refusal, None
    results = _RESULTS.unpack_from(request, MetricsGet.metrics.offset)
    codes, values = results[::2], results[1::2]
    percents = [
        _refusal(code) if code else within(PERCENT, round(value, 2))
        for code, value in zip(codes, values[: len(_METRIC_IDS)], strict=False)
    ]
    traffic: Figures | None = None
    rates = values[len(percents) :]
    if not any(codes[len(percents) :]) and all(map(math.isfinite, rates)):
        traffic = {name: round(rate * MIB) for name, rate in zip(_TRAFFIC_IDS, rates, strict=True)}
    return Activity(**dict(zip(_METRIC_IDS, percents, strict=True))), traffic


def _refusal(code: int) -> Absent:
    reason = abi.CODES.reasons.get(code, Reason.DRIVER_ERROR)
    return Absent(reason, f"nvmlGpmMetricsGet gave the code {code} for this metric")
