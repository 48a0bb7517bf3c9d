"""How tracklets join into tracks: the sites of the trial's program, their factors, and their sampler."""
