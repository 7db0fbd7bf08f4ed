"""Building the planning and correction datasets, and the samples that they become."""
