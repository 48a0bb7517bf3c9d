"""Comparing the movemes of groups of animals."""
