"""Fitting movemes, and the levels above them."""
