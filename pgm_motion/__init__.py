"""Declare a model of moving points, run an inference recipe, and inspect the posterior."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
