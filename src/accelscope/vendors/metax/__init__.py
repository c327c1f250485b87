"""Supports MetaX GPUs through the MXSML library."""
