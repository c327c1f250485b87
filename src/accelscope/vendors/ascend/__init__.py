"""Supports Huawei Ascend NPUs through the DCMI library."""
