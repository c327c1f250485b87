"""Supports Cambricon MLUs through the CNDev library."""
