"""Our figures against second sources, kept as evidence."""
