"""The Pyro programs, their declarations and their fitted parameters."""

from pgm_motion.exports import lazy_exports

__getattr__, __dir__, __all__ = lazy_exports(__name__, __file__)
