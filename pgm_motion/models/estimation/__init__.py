"""Fitting any model's parameters under declared priors, by the general engines."""
