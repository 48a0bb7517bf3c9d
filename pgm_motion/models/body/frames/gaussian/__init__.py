"""A body with global or local invariance: a Gaussian for each phase."""
