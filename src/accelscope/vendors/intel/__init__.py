"""Holds only the parser of Intel's tool. The generic DRM backend reads Intel's cards."""
