"""The formats that nasion reads and does not write: their repairs are converted."""
