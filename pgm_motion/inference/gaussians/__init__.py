"""Summing out the sites that are linear-Gaussian, given the others."""
