"""Declares the structs of nvml.h that only extra_figures.py needs."""

from __future__ import annotations

from ctypes import Structure, c_char, c_int, c_ubyte, c_uint, c_ulonglong


class PciInfoExt(Structure):
    _fields_ = [
        ("version", c_uint),
        ("domain", c_uint),
        ("bus", c_uint),
        ("device", c_uint),
        ("pciDeviceId", c_uint),
        ("pciSubSystemId", c_uint),
        ("baseClass", c_uint),
        ("subClass", c_uint),
        ("busId", c_char * 32),
    ]


class MarginTemperature(Structure):
    _fields_ = [("version", c_uint), ("marginTemperature", c_int)]


class AddressingMode(Structure):
    _fields_ = [("version", c_uint), ("value", c_uint)]


class DramEncryptionInfo(Structure):
    _fields_ = [("version", c_uint), ("encryptionState", c_uint)]


class EccSramErrorStatus(Structure):
    _fields_ = [
        ("version", c_uint),
        ("aggregateUncParity", c_ulonglong),
        ("aggregateUncSecDed", c_ulonglong),
        ("aggregateCor", c_ulonglong),
        ("volatileUncParity", c_ulonglong),
        ("volatileUncSecDed", c_ulonglong),
        ("volatileCor", c_ulonglong),
        ("aggregateUncBucketL2", c_ulonglong),
        ("aggregateUncBucketSm", c_ulonglong),
        ("aggregateUncBucketPcie", c_ulonglong),
        ("aggregateUncBucketMcu", c_ulonglong),
        ("aggregateUncBucketOther", c_ulonglong),
        ("bThresholdExceeded", c_uint),
    ]


class RowRemapperHistogram(Structure):
    _fields_ = [(name, c_uint) for name in ("max", "high", "partial", "low", "none")]


class FabricInfoV2(Structure):
    _fields_ = [
        ("version", c_uint),
        ("clusterUuid", c_ubyte * 16),
        ("status", c_uint),
        ("cliqueId", c_uint),
        ("state", c_ubyte),
        ("healthMask", c_uint),
    ]


class FabricInfoV3(Structure):
    _fields_ = [*FabricInfoV2._fields_, ("healthSummary", c_ubyte)]


class FabricInfoV1(Structure):
    _fields_ = FabricInfoV2._fields_[1:5]


class PlatformInfo(Structure):
    _fields_ = [
        ("version", c_uint),
        ("ibGuid", c_ubyte * 16),
        ("chassisSerialNumber", c_char * 16),
        ("slotNumber", c_ubyte),
        ("trayIndex", c_ubyte),
        ("hostId", c_ubyte),
        ("peerType", c_ubyte),
        ("moduleId", c_ubyte),
    ]


class Pdi(Structure):
    _fields_ = [("version", c_uint), ("value", c_ulonglong)]


class Hostname(Structure):
    _fields_ = [("value", c_char * 64)]
