"""A body's posterior, plots and report."""
