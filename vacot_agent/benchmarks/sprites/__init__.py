"""`vacot eval sprites`."""
