"""Pyro distributions."""

from pgm_motion.distributions.choice import Choice

__all__ = ["Choice"]
