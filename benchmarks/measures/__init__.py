"""The measures behind the figures in docs/accuracy.md. Each takes a folder of *_raw.fif files."""
