"""Runtimes that put work on a device. Only the child process imports these."""
