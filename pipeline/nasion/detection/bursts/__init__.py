"""Short faults of one electrode, told from the brain by their field and their waveform."""

from nasion.detection.bursts.coarse import MAINS, Grid, frames_of, power
from nasion.detection.bursts.search import reach
from nasion.detection.bursts.usual import FEWEST_CHANNELS, SOUND
from nasion.detection.bursts.watch import (
    CAUSES,
    FAULTS,
    BurstDetector,
    Bursts,
    in_sample,
    join_bursts,
)
from nasion.detection.bursts.witnesses import EARSHOT, NEAR, median, quantile

__all__ = [
    "CAUSES",
    "EARSHOT",
    "FAULTS",
    "FEWEST_CHANNELS",
    "MAINS",
    "NEAR",
    "SOUND",
    "BurstDetector",
    "Bursts",
    "Grid",
    "frames_of",
    "in_sample",
    "join_bursts",
    "median",
    "power",
    "quantile",
    "reach",
]
