"""`reconstruct`: rebuild the marked cells, and say how far to trust them."""
