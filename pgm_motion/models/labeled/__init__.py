"""What the posteriors of bodies and of constellations share: points with labels."""
