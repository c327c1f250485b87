"""Creates and releases slices of cards, and records them in a ledger and in CDI files.

Start reading at `slicer.py`.
"""
