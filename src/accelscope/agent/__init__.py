"""The node agent: one published snapshot, and the HTTP routes that show it."""
