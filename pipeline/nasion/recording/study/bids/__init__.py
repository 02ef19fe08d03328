"""A BIDS dataset's EEG runs in, and a derivative dataset out."""

from nasion.recording.study.bids.runs import find_runs
