"""Pyro distributions."""

from pgm_motion.distributions.choice import Choice
from pgm_motion.distributions.switching import SwitchingLinearHMM

__all__ = ["Choice", "SwitchingLinearHMM"]
