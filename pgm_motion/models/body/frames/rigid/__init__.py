"""A body in any position, heading and pose."""
