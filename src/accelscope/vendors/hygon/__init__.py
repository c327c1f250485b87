"""Hygon, through its fork of ROCm SMI and the kernel's files."""
