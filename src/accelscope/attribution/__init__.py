"""Finds the user, container, pod and batch job of each process that a driver lists."""
