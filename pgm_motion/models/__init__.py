"""The kinds of model, each in a folder with all that is its own."""

from pgm_motion.plumbing.exports import lazy_exports

KINDS = ("body", "movemes", "actions", "switching", "constellation")  # each has a folder here, with its `FAMILY`

__getattr__, __dir__, __all__ = lazy_exports(__name__, __file__)
