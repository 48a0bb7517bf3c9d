"""What the guides are made of."""
