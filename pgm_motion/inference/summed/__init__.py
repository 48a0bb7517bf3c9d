"""A model's densities with its discrete sites summed out."""
