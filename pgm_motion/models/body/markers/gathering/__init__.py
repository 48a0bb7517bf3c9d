"""Proposing how tracklets join into tracks, by the trial's own distances. Nothing here decides a probability."""
