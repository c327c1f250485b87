"""A live machine's kernel: it knows the real processes that use a simulated compute runtime."""
