"""Kriging: a model of the scalp's signals, band by band, fitted to one recording."""
