"""Reviewing results in the browser."""
