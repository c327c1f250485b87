"""The GPU inside NVIDIA's Jetson modules, which NVML reads in part or not at all."""
