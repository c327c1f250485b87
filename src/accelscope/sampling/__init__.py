"""Snapshots from raw readings and owners."""
