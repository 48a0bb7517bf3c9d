"""Comparing the movemes and behaviours of groups of animals."""
