"""Reads the GPU of NVIDIA's Jetson modules, which NVML supports in part or not at all."""
