"""Builds snapshots from drivers' readings, and reads them from recordings and other nodes."""
