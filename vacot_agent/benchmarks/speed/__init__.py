"""`vacot bench`."""
