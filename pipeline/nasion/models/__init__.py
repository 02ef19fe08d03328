"""The `Model` protocol and its registry: the spline, kriging and ZUNA's adapter."""
