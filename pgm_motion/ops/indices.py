"""The index that stands for nothing."""

MISSING = -1
