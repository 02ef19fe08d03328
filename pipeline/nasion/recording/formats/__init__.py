"""One module for each format: it reads, and writes back."""
