"""The recording with its rebuilt cells, in memory and in files."""
