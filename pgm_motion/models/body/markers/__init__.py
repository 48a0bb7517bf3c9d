"""A rigid body through a whole trial: its tracklets are gathered into tracks, and each track is named once."""
