"""Behaviours that are learned from labeled bouts."""
