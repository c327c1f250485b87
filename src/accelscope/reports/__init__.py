"""Signed capability reports."""
