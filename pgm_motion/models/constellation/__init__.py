"""Parts in several projection spaces (Filipovych and Ribeiro 2 and 3)."""

from pgm_motion.plumbing.exports import lazy_exports

__getattr__, __dir__, __all__ = lazy_exports(__name__, __file__)
