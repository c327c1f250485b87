"""Reads and writes the host's files (/proc, /sys, state files), and runs other programs."""
