"""Intel. Its cards are read through DRM, so only its own tool is here."""
