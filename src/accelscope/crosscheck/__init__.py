"""Checks accelscope's figures against second sources, and saves the result as evidence.

The sources are the vendor's tool, a workload of known size, and a running agent. As in the stored
rows, `ours` is accelscope's figure and `theirs` is the second source's. Start reading at `run.py`.
"""
