"""Which point is which part of a body (Fanti chapters 3 and 4)."""

from pgm_motion.plumbing.exports import lazy_exports

__getattr__, __dir__, __all__ = lazy_exports(__name__, __file__)
