"""ZUNA as a model: kriging fills, and the network corrects the fill window by window."""
