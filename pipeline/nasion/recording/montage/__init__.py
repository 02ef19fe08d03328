"""Which channels are scalp EEG, and where they sit."""
