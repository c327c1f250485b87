"""Cambricon MLUs, through CNDev."""
