"""The model of a single frame, Gaussian or rigid, with its scenes and recipes."""
