"""Benchmarks a card for `accelscope appraise`: throughput, memory, links and heat.

The modules here decide what to measure, and time it. An engine (PyTorch, OpenCL or numpy) does the
work on the device, in a child process. Start reading at `run.py`.
"""
