"""Defines the immutable data types that all other layers share. Nothing here does I/O."""
