"""Reads cards through NVML, or through another vendor's library that copies NVML's API."""
