"""Loading a vendor's library and calling into it."""
