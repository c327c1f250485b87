"""Snapshots in the words, units and exit codes of nvidia-smi's queries."""
