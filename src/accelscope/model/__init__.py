"""Frozen data and Absent. No I/O."""
