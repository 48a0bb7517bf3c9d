"""The review of segmented recordings."""
