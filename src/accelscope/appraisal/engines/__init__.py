"""Runs benchmark work on a device, with PyTorch, OpenCL or numpy.

Only the engine's child process imports these modules.
"""
