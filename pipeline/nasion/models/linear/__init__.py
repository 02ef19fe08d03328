"""What the spline and kriging share: a Gaussian model of the channels, and how it fills."""
