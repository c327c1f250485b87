"""Answers nvidia-smi's queries from snapshots, with its field names, units and exit codes."""
