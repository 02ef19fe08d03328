"""`preprocess` and `embed`: ZUNA's windows, or its latents, as a table."""
