"""Many jobs at once: rows from files, the resumable runner, and the ranks that share them."""
