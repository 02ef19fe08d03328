"""The fills that a linear model offers besides its mean: `matrix` and `draw`."""
