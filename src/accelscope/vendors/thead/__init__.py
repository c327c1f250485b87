"""Reads T-Head's PPUs through HGML, and slices them with gpustack-operator's preload library."""
