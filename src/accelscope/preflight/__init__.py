"""Tests that slices work on this node, by creating them and probing them from a container.

Start reading at `run.py`.
"""
