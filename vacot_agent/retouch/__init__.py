"""Keeping what an edit should not change. It works on pixels alone."""
