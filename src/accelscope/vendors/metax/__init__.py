"""MetaX, through MXSML."""
