"""A new small model and its VAE, trained from nothing."""
