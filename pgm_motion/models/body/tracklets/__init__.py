"""Points to tracklets, and the names that an input gives them."""
