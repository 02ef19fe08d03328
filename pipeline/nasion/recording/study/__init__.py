"""The recordings of a folder or a BIDS dataset, and where their outputs go."""
