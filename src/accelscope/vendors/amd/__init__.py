"""AMD, through the kernel's files."""
