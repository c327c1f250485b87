"""Supports Moore Threads GPUs through the MTML library, mthreads-gmi and procfs."""
