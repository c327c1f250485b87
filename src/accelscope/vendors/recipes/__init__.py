"""What the vendors' recipes for slices have in common."""
