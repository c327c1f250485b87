"""Reads the nvidia-smi fields that are not part of a normal reading, when a query names them.

`READERS` maps each field's name to a function that reads it. Numbers are in the unit of
nvidia-smi's column, except that memory is in bytes. States use nvidia-smi's words.
"""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Iterator, Sequence
from ctypes import byref, c_uint, c_ulonglong
from typing import Any

from accelscope.model.absent import Absent, Reason
from accelscope.model.reading import Figures, code_text
from accelscope.vendors.common.library import decoded
from accelscope.vendors.common.nvml import abi
from accelscope.vendors.common.nvml.dialect import Handle, NvmlCalls, api_for
from accelscope.vendors.common.nvml.fields import field_value
from accelscope.vendors.nvidia import extra_abi as structs

Reader = Callable[["ExtraReader"], Any]

_GET = "nvmlDeviceGet"
_INSUFFICIENT_SIZE, _CORRUPTED_INFOROM, _ARGUMENT_VERSION_MISMATCH, _DEPRECATED = 7, 14, 25, 26
_CODES = abi.CODES._replace(
    names={**abi.CODES.names, _DEPRECATED: "DEPRECATED"},
    reasons={
        **abi.CODES.reasons,
        _DEPRECATED: Reason.UNSUPPORTED,
        # These codes mean that the driver predates a struct or an enum value, so it lacks the
        # figure.
        abi.INVALID_ARGUMENT: Reason.NO_SYMBOL,
        _ARGUMENT_VERSION_MISMATCH: Reason.NO_SYMBOL,
    },
)
_NO_VALUE = (2**32 - 1, 2**64 - 1)
_CLOCK_VIDEO = 3
_SCOPE_MODULE, _SCOPE_GPU_BASE = 1, 3
_ACTIVE_PROFILE = 264
_FABRIC_COMPLETED = 3
_NO_FABRIC = Absent(Reason.UNSUPPORTED, "the card is in no fabric, or has not joined it yet")
_ECC_OFF = Absent(Reason.UNSUPPORTED, "ECC is turned off, so nothing counts errors")

_ENABLED = ("Disabled", "Enabled")
_YES = ("No", "Yes")
_SUPPORTED = ("Not Supported", "Supported")
_TRUE = (None, "True", "False")
_OPERATION_MODES = ("All On", "Compute", "Low Double Precision")
_DRIVER_MODELS = ("WDDM", "TCC", "MCDM")
_RECOVERY_ACTIONS = (
    *("None", "Reset", "Reboot", "Drain P2P", "Drain and Reset"),
    *("Recover IMEX Domain", "Bus Reset", "System Reboot"),
)
_FABRIC_MISCONFIGURATIONS = (
    *(None, "None", "Incorrect SysGUID", "Incorrect Chassis Serial Number", "No Partition"),
    *("Insufficient Nvlinks", "Incompatible Gpu Firmware", "Invalid Location"),
    *("GPU State Invalid", "Fabric Out of Sync"),
)
# nvmlMemoryLocation_t
_ECC_LOCATIONS = {
    "device_memory": 2,
    "dram": 2,
    "register_file": 3,
    "l1_cache": 0,
    "l2_cache": 1,
    "texture_memory": 4,
    "cbu": 6,
    "sram": 7,
}


class ExtraReader:
    """Makes the NVML calls for one reading of one card.

    A call that returns several figures is made only once, so that the figures agree.
    """

    def __init__(self, calls: NvmlCalls, handle: Handle) -> None:
        self.calls = api_for(calls.library, calls.dialect, calls.answers)
        self.calls.codes = _CODES
        self.handle = handle
        self._answers: dict[object, Any] = {}

    def once(self, key: object, call: Callable[[], Any]) -> Any:
        """Returns the result of `call`, cached under `key`."""
        if key not in self._answers:
            self._answers[key] = call()
        return self._answers[key]

    def numbers(self, stem: str, count: int, *arguments: int, kind: Any = c_uint) -> Any:
        """Reads the integers that the last `count` arguments of `nvmlDeviceGet<stem>` point to."""

        def call() -> list[int] | Absent:
            results = [kind() for _ in range(count)]
            failure = self.calls.call(_GET + stem, self.handle, *arguments, *map(byref, results))
            return failure.why if failure else [result.value for result in results]

        return self.once((stem, arguments), call)

    def struct(self, stem: str, kind: Any, version: int | None = None) -> Any:
        def empty() -> Any:
            return kind(abi.version_word(kind, version)) if version else kind()

        key = (stem, version)
        return self.once(key, lambda: self.calls.struct({_GET + stem: empty}, self.handle))

    def field(self, field_id: int, scope: int = 0) -> Any:
        self.calls.failures.pop(_DEPRECATED, None)
        value = field_value(self.calls, self.handle, field_id, f"field {field_id}", scope)
        if _DEPRECATED in self.calls.failures:
            code = code_text(_DEPRECATED, "DEPRECATED")
            return Absent(Reason.UNSUPPORTED, f"field {field_id} has the code {code}")
        return value


def read(calls: NvmlCalls, handle: Handle, names: Sequence[str]) -> Figures:
    """Reads those of the named fields that `READERS` knows."""
    card = ExtraReader(calls, handle)
    return {name: _or_absent(READERS[name](card)) for name in names if name in READERS}


def _or_absent(value: Any) -> Any:
    if value in _NO_VALUE:
        return Absent(
            Reason.UNSUPPORTED, "the driver set every bit, which means that it has no value"
        )
    return value


def _then(reader: Reader, convert: Callable[[Any], Any]) -> Reader:
    """Builds a reader that converts another reader's value, unless that value is absent."""

    def converted(card: ExtraReader) -> Any:
        value = _or_absent(reader(card))
        return value if isinstance(value, Absent) else convert(value)

    return converted


def _number(stem: str, *arguments: int, at: int = 0, of: int = 1, kind: Any = c_uint) -> Reader:
    """Builds a reader for output number `at` of a call that has `of` outputs."""
    return _then(lambda card: card.numbers(stem, of, *arguments, kind=kind), lambda all: all[at])


def _member(stem: str, kind: Any, version: int | None, name: str) -> Reader:
    return _then(lambda card: card.struct(stem, kind, version), lambda got: getattr(got, name))


def _field(field_id: int, scope: int = 0) -> Reader:
    return lambda card: card.field(field_id, scope)


def _text(stem: str, *arguments: int) -> Reader:
    return lambda card: card.calls.text([_GET + stem], card.handle, *arguments, size=abi.TEXT_SIZE)


def _thousandths(reader: Reader) -> Reader:
    return _then(reader, lambda value: value / 1000)


def _word(words: Sequence[str | None], reader: Reader) -> Reader:
    """Builds a reader that turns an enum value into its word. A word of None means unsupported.

    A value that is newer than the list is shown as a number. It may report a fault, which must not
    look like a figure that the card lacks.
    """

    def spell(code: int) -> str | Absent:
        if code not in range(len(words)):
            return f"Unknown ({code})"
        return words[int(code)] or Absent(Reason.UNSUPPORTED, "the driver does not report it")

    return _then(reader, spell)


def _flag(words: Sequence[str], reader: Reader) -> Reader:
    return _then(reader, lambda value: words[bool(value)])


def _current_and_pending(name: str, stem: str, words: Sequence[str]) -> dict[str, Reader]:
    return {
        f"{name}.current": _word(words, _number(stem, of=2)),
        f"{name}.pending": _word(words, _number(stem, at=1, of=2)),
    }


def _first(*readers: Reader) -> Reader:
    """Builds a reader that returns the first value of `readers`, which are newest first.

    If all fail, it prefers an error other than a missing symbol.
    """

    def first(card: ExtraReader) -> Any:
        refusals = []
        for reader in readers:
            if not isinstance(value := reader(card), Absent):
                return value
            refusals.append(value)
        return next((why for why in refusals if why.reason is not Reason.NO_SYMBOL), refusals[0])

    return first


def _inforom_validity(card: ExtraReader) -> str | Absent:
    failure = card.calls.call("nvmlDeviceValidateInforom", card.handle)
    if failure is None:
        return "valid"
    return "invalid" if failure.code == _CORRUPTED_INFOROM else failure.why


def _dram_encryption(position: int) -> Reader:
    def call(card: ExtraReader) -> list[int] | Absent:
        kind = structs.DramEncryptionInfo
        both = [kind(abi.version_word(kind, 1)) for _ in range(2)]
        failure = card.calls.call(f"{_GET}DramEncryptionMode", card.handle, *map(byref, both))
        return failure.why if failure else [info.encryptionState for info in both]

    return _word(_ENABLED, _then(call, lambda both: both[position]))


def _retired_pages(cause: int) -> Reader:
    def count(card: ExtraReader) -> int | Absent:
        """Counts the pages by passing a buffer size of 0."""
        pages, unused = c_uint(0), c_ulonglong()
        symbol = f"{_GET}RetiredPages"
        failure = card.calls.call(symbol, card.handle, cause, byref(pages), byref(unused))
        return failure.why if failure and failure.code != _INSUFFICIENT_SIZE else pages.value

    return count


def _counted(reader: Reader) -> Reader:
    """Makes an ECC count of 0 absent while ECC is off, since nothing is counted then."""

    def count(card: ExtraReader) -> Any:
        errors = reader(card)
        return _ECC_OFF if errors == 0 and _number("EccMode", of=2)(card) == 0 else errors

    return count


def _ecc_counts() -> Iterator[tuple[str, Reader]]:
    for kind, kind_name in enumerate(("corrected", "uncorrected")):
        for period, period_name in enumerate(("volatile", "aggregate")):
            prefix = f"ecc.errors.{kind_name}.{period_name}"
            for place, location in _ECC_LOCATIONS.items():
                counter = _number("MemoryErrorCounter", kind, period, location, kind=c_ulonglong)
                yield f"{prefix}.{place}", _counted(counter)
        total = _number("TotalEccErrors", kind, 1, kind=c_ulonglong)
        yield f"ecc.errors.{kind_name}.aggregate.total", _counted(total)


def _sram(member: str) -> Reader:
    return _counted(_member("SramEccErrorStatus", structs.EccSramErrorStatus, 1, member))


def _power_of_module(field_id: int) -> Reader:
    return _thousandths(_field(field_id, _SCOPE_MODULE))


def _base_power(field_id: int) -> Reader:
    return _thousandths(_field(field_id, _SCOPE_GPU_BASE))


def _of_active_profile(field_id: int) -> Reader:
    """Builds a reader for a power smoothing field, whose scope is the active profile's number."""

    def value(card: ExtraReader) -> Any:
        profile = _or_absent(card.once(_ACTIVE_PROFILE, lambda: card.field(_ACTIVE_PROFILE)))
        return profile if isinstance(profile, Absent) else card.field(field_id, int(profile))

    return value


def _smoothing_settings(
    prefix: str, field: Callable[[int], Reader], *ids: int
) -> dict[str, Reader]:
    """Builds the readers for a power smoothing profile, or for the administrator's override.

    Both have the same settings, in two runs of field ids that start at `ids`.
    """
    first, second = ids
    return {
        f"{prefix}.percent_tmp_floor": field(first),
        f"{prefix}.ramp_up_rate": _thousandths(field(first + 1)),
        f"{prefix}.ramp_down_rate": _thousandths(field(first + 2)),
        f"{prefix}.ramp_down_hysteresis": field(first + 3),
        f"{prefix}.secondary_power_floor": field(second),
        f"{prefix}.primary_floor_act_window_multiplier": field(second + 1),
        f"{prefix}.primary_floor_tar_window_multiplier": field(second + 2),
        f"{prefix}.primary_floor_act_offset": field(second + 3),
    }


_FABRIC_INFO = _first(
    lambda card: card.struct("GpuFabricInfoV", structs.FabricInfoV3, 3),
    lambda card: card.struct("GpuFabricInfoV", structs.FabricInfoV2, 2),
    lambda card: card.struct("GpuFabricInfo", structs.FabricInfoV1),
)


def _of_joined_fabric(member: str) -> Reader:
    """Builds a reader for a fabric member, which is valid only once the card has registered."""
    too_old = Absent(Reason.UNSUPPORTED, f"this driver's struct has no {member}")

    def pick(info: ctypes.Structure) -> Any:
        return getattr(info, member, too_old) if info.state == _FABRIC_COMPLETED else _NO_FABRIC

    return _then(_FABRIC_INFO, pick)


def _fabric_health(words: Sequence[str | None], shift: int, mask: int = 3) -> Reader:
    return _word(words, _then(_of_joined_fabric("healthMask"), lambda bits: bits >> shift & mask))


def _fabric_status(code: int) -> str:
    return (
        abi.CODES.names.get(code, f"Error {code}").replace("_", " ").title() if code else "Success"
    )


def _uuid(raw: Sequence[int]) -> str:
    digits = bytes(raw).hex()
    return "-".join((digits[:8], digits[8:12], digits[12:16], digits[16:20], digits[20:]))


def _platform(member: str) -> Reader:
    return _member("PlatformInfo", structs.PlatformInfo, 2, member)


def _pci(member: str) -> Reader:
    return _member("PciInfoExt", structs.PciInfoExt, 1, member)


def _vgpu(capability: int, words: Sequence[str] = _SUPPORTED) -> Reader:
    return _flag(words, _number("VgpuCapabilities", capability))


def _heterogeneous_vgpus(card: ExtraReader) -> int | Absent:
    return card.calls.number(["nvmlGetVgpuDriverCapabilities"], 0)


def _microseconds(field_id: int) -> Reader:
    return _then(_field(field_id), lambda nanoseconds: nanoseconds // 1000)


# The numbers come from nvml.h: an NVML_FI_ id for a field, and otherwise the call's own enum.
READERS: dict[str, Reader] = {
    "pci.baseClass": _pci("baseClass"),
    "pci.subClass": _pci("subClass"),
    "pci.sub_device_id": _first(
        _pci("pciSubSystemId"), _member("PciInfo_v3", abi.PciInfo, None, "pciSubSystemId")
    ),
    "pcie.link.gen.gpumax": _number("GpuMaxPcieLinkGeneration"),
    "vgpu_driver_capability.heterogenous_multivGPU": _flag(_SUPPORTED, _heterogeneous_vgpus),
    "vgpu_device_capability.fractional_multiVgpu": _vgpu(0),
    "vgpu_device_capability.heterogeneous_timeSlice_profile": _vgpu(1),
    "vgpu_device_capability.heterogeneous_timeSlice_sizes": _vgpu(2),
    "vgpu_device_capability.homogeneous_placements": _vgpu(9),
    "vgpu_device_capability.mig_timeSlicing": _vgpu(10),
    "vgpu_device_capability.mig_timeSlicing_mode": _vgpu(11, _ENABLED),
    "display_attached": _word(_YES, _number("DisplayMode")),
    "addressing_mode": _word(
        ("None", "HMM", "ATS"), _member("AddressingMode", structs.AddressingMode, 1, "value")
    ),
    "accounting.mode": _word(_ENABLED, _number("AccountingMode")),
    "accounting.buffer_size": _number("AccountingBufferSize"),
    **_current_and_pending("driver_model", "DriverModel", _DRIVER_MODELS),
    "inforom.img": _text("InforomImageVersion"),
    "inforom.oem": _text("InforomVersion", 0),
    "inforom.ecc": _text("InforomVersion", 1),
    "inforom.pwr": _text("InforomVersion", 2),
    "inforom.checksum_validation": _inforom_validity,
    "gpu_recovery_action": _word(_RECOVERY_ACTIONS, _field(230)),
    "reset_status.reset_required": _flag(_YES, _field(226)),
    "reset_status.drain_and_reset_recommended": _flag(_YES, _field(227)),
    **_current_and_pending("gom", "GpuOperationMode", _OPERATION_MODES),
    "clocks_event_reasons.supported": _first(
        _number("SupportedClocksEventReasons", kind=c_ulonglong),
        _number("SupportedClocksThrottleReasons", kind=c_ulonglong),
    ),
    "clocks_event_reasons_counters.sw_power_cap": _microseconds(74),
    "clocks_event_reasons_counters.sync_boost": _microseconds(76),
    "clocks_event_reasons_counters.sw_thermal_slowdown": _microseconds(269),
    "clocks_event_reasons_counters.hw_thermal_slowdown": _microseconds(270),
    "clocks_event_reasons_counters.hw_power_brake_slowdown": _microseconds(271),
    "utilization.jpeg": _number("JpgUtilization", of=2),
    "utilization.ofa": _number("OfaUtilization", of=2),
    "encoder.stats.sessionCount": _number("EncoderStats", of=3),
    "encoder.stats.averageFps": _number("EncoderStats", at=1, of=3),
    "encoder.stats.averageLatency": _number("EncoderStats", at=2, of=3),
    "dramEncryption.mode.current": _dram_encryption(0),
    "dramEncryption.mode.pending": _dram_encryption(1),
    **_current_and_pending("ecc.mode", "EccMode", _ENABLED),
    **dict(_ecc_counts()),
    "ecc.errors.uncorrected.volatile.sram.parity": _sram("volatileUncParity"),
    "ecc.errors.uncorrected.volatile.sram.secded": _sram("volatileUncSecDed"),
    "ecc.errors.uncorrected.aggregate.sram.parity": _sram("aggregateUncParity"),
    "ecc.errors.uncorrected.aggregate.sram.secded": _sram("aggregateUncSecDed"),
    "ecc.errors.uncorrected.aggregate.sram.thresholdExceeded": _flag(
        _YES, _sram("bThresholdExceeded")
    ),
    "ecc.errors.uncorrected.aggregate.sram.l2": _sram("aggregateUncBucketL2"),
    "ecc.errors.uncorrected.aggregate.sram.sm": _sram("aggregateUncBucketSm"),
    "ecc.errors.uncorrected.aggregate.sram.mcu": _sram("aggregateUncBucketMcu"),
    "ecc.errors.uncorrected.aggregate.sram.pcie": _sram("aggregateUncBucketPcie"),
    "ecc.errors.uncorrected.aggregate.sram.other": _sram("aggregateUncBucketOther"),
    "retired_pages.single_bit_ecc.count": _retired_pages(0),
    "retired_pages.double_bit.count": _retired_pages(1),
    "retired_pages.pending": _flag(_YES, _number("RetiredPagesPendingStatus")),
    "remapped_rows.correctable": _number("RemappedRows", of=4),
    "remapped_rows.uncorrectable": _number("RemappedRows", at=1, of=4),
    "remapped_rows.pending": _flag(_YES, _number("RemappedRows", at=2, of=4)),
    "remapped_rows.failure": _flag(_YES, _number("RemappedRows", at=3, of=4)),
    "remapped_rows.correctable_inactive": _field(301),
    "remapped_rows.uncorrectable_inactive": _field(302),
    **{
        f"remapped_rows.histogram.{name}": _member(
            "RowRemapperHistogram", structs.RowRemapperHistogram, None, name
        )
        for name in ("max", "high", "partial", "low", "none")
    },
    "temperature.gpu.tlimit": _member(
        "MarginTemperature", structs.MarginTemperature, 1, "marginTemperature"
    ),
    "power.management": _word(_ENABLED, _number("PowerManagementMode")),
    "power.draw.average": _thousandths(_field(185)),
    "power.draw.instant": _thousandths(_field(186)),
    "module.power.draw.average": _power_of_module(185),
    "module.power.draw.instant": _power_of_module(186),
    "module.power.min_limit": _power_of_module(187),
    "module.power.max_limit": _power_of_module(188),
    "module.power.default_limit": _power_of_module(189),
    "module.enforced.power.limit": _power_of_module(190),
    "module.power.limit": _power_of_module(192),
    "gpu.base.min": _base_power(187),
    "gpu.base.max": _base_power(188),
    "gpu.base.default": _base_power(189),
    "gpu.base.current": _base_power(190),
    "gpu.base.requested": _base_power(192),
    "power_smoothing.enabled": _flag(_YES, _field(251)),
    "power_smoothing.priv_level": _field(252),
    "power_smoothing.imm_ramp_down": _flag(_ENABLED, _field(253)),
    "power_smoothing.tmp_ceil": _field(254),
    "power_smoothing.tmp_floor": _field(255),
    "power_smoothing.max_percent_tmp_floor": _field(256),
    "power_smoothing.min_percent_tmp_floor": _field(257),
    "power_smoothing.hw_lifetime_remaining_percent": _field(258),
    "power_smoothing.num_preset_profiles": _field(259),
    "power_smoothing.active_profile": _field(_ACTIVE_PROFILE),
    "power_smoothing.primary_power_floor": _field(275),
    "power_smoothing.secondary_power_floor": _field(276),
    "power_smoothing.min_primary_floor_activation_offset": _field(277),
    "power_smoothing.min_primary_floor_activation_point": _field(278),
    "power_smoothing.window_multiplier": _field(279),
    "power_smoothing.delayed_power_smoothing_supported": _flag(_YES, _field(280)),
    "power_smoothing.soc_power_smoothing_enabled": _flag(_ENABLED, _field(300)),
    **_smoothing_settings("power_smoothing.curr_profile", _of_active_profile, 260, 281),
    **_smoothing_settings("power_smoothing.admin_override", _field, 265, 285),
    "edpp_multiplier": _field(274),
    "clocks.current.video": _number("ClockInfo", _CLOCK_VIDEO),
    "clocks.applications.graphics": _number("ApplicationsClock", abi.CLOCK_GRAPHICS),
    "clocks.applications.memory": _number("ApplicationsClock", abi.CLOCK_MEM),
    "clocks.default_applications.graphics": _number("DefaultApplicationsClock", abi.CLOCK_GRAPHICS),
    "clocks.default_applications.memory": _number("DefaultApplicationsClock", abi.CLOCK_MEM),
    "mig.mode.pending": _word(_ENABLED, _number("MigMode", at=1, of=2)),
    "gsp.mode.current": _flag(_ENABLED, _number("GspFirmwareMode", of=2)),
    "gsp.mode.default": _flag(_ENABLED, _number("GspFirmwareMode", at=1, of=2)),
    "c2c.mode": _flag(_ENABLED, _number("C2cModeInfoV")),  # Its struct is one number.
    **{
        f"protected_memory.{part}": _member(
            "ConfComputeProtectedMemoryUsage", abi.Memory, None, part
        )
        for part in ("total", "used", "free")
    },
    "fabric.state": _word(
        (None, "Not Started", "In Progress", "Completed"),
        _then(_FABRIC_INFO, lambda info: info.state),
    ),
    "fabric.status": _then(_of_joined_fabric("status"), _fabric_status),
    "fabric.cliqueId": _of_joined_fabric("cliqueId"),
    "fabric.clusterUuid": _then(_of_joined_fabric("clusterUuid"), _uuid),
    "fabric.health.summary": _word(
        (None, "Healthy", "Unhealthy", "Limited Capacity"), _of_joined_fabric("healthSummary")
    ),
    "fabric.health.bandwidth": _fabric_health((None, "Degraded", "Full"), 0),
    "fabric.health.route_recovery_in_progress": _fabric_health(_TRUE, 2),
    "fabric.health.route_unhealthy": _fabric_health(_TRUE, 4),
    "fabric.health.access_timeout_recovery": _fabric_health(_TRUE, 6),
    "fabric.health.incorrect_configuration": _fabric_health(_FABRIC_MISCONFIGURATIONS, 8, 15),
    "fabric.health.partition_assigned": _fabric_health(_TRUE, 12),
    "platform.chassis_serial_number": _then(
        _platform("chassisSerialNumber"), lambda raw: decoded(raw, "the platform")
    ),
    "platform.slot_number": _platform("slotNumber"),
    "platform.tray_index": _platform("trayIndex"),
    "platform.host_id": _platform("hostId"),
    "platform.peer_type": _flag(("Direct Connected", "Switch Connected"), _platform("peerType")),
    "platform.module_id": _platform("moduleId"),
    # nvidia-smi shows the card's PDI under this name, and not the platform's ibGuid.
    "platform.gpu_fabric_guid": _member("Pdi", structs.Pdi, 1, "value"),
    "hostname": _then(
        _member("Hostname_v1", structs.Hostname, None, "value"),
        lambda raw: decoded(raw, "the card"),
    ),
    "bbx.time_run": _number("BBXTimeData_v1"),  # Its struct is one number.
}
