"""The pgm-motion command."""
