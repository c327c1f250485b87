"""Libraries of the shape of NVML, which other vendors have copied."""
