"""Repair EEG: rebuild bad channels and spans, and measure how far to trust them."""

from nasion.errors import InputError, ModelError

__version__ = "0.1.0"
__all__ = ["InputError", "ModelError"]
