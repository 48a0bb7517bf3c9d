"""Posteriors as ArviZ trees, with their tables, plots and report."""

from pgm_motion.plumbing.exports import lazy_exports

__getattr__, __dir__, __all__ = lazy_exports(__name__, __file__)
