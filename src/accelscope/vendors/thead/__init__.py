"""T-Head's PPUs, through HGML."""
