"""Fitting a body, with labels or without."""
