"""C3D: its header and parameters, and its frames."""
