"""Holds one folder of code for each vendor. catalog.py lists the vendors without importing them."""
