"""OmniContext."""
