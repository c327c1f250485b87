"""NVIDIA, through NVML."""
