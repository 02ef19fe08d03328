"""Benchmarks. Run each from the checkout with `python -m benchmarks.NAME`."""

import warnings

# Most benchmarks spoil recordings on purpose.
warnings.filterwarnings("ignore", module="benchmarks|__main__", category=RuntimeWarning)
