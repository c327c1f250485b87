"""Placing slices, the ledger that remembers them, and their CDI files."""
