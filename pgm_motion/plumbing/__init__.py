"""Files, caches, workers and progress. It knows nothing of motion."""
