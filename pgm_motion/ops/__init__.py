"""Array mathematics and compiled kernels, which know neither Pyro nor files."""
