"""Vendor code in a child process, under a deadline."""
