"""Runs vendor code in child processes with timeouts, so a hang or a crash spares the program."""
