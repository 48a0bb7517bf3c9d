"""The review of labeled trials."""
