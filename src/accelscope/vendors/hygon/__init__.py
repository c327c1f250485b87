"""Supports Hygon DCUs through Hygon's fork of ROCm SMI and the kernel's files."""
