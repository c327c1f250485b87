"""Parses the command line, runs the chosen command, and prints its results."""
