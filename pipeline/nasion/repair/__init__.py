"""The spline, kriging and its calibration, gaps, fills, expected errors and the self-check."""
