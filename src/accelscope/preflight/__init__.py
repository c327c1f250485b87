"""Observes a slice from inside a container, and says how far it got."""
