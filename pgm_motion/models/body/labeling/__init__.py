"""Labeling a recording with any fitted body."""
