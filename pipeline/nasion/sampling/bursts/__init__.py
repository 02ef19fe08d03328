"""Short faults of one electrode, told from the brain by their field and their waveform."""

from nasion.sampling.bursts.coarse import MAINS, Grid, frames_of, power
from nasion.sampling.bursts.search import reach
from nasion.sampling.bursts.usual import FEWEST_CHANNELS, SOUND
from nasion.sampling.bursts.watch import CAUSES, FAULTS, Bursts, Watch, in_sample, join
from nasion.sampling.bursts.witnesses import EARSHOT, NEAR, median, quantile

__all__ = [
    "CAUSES",
    "EARSHOT",
    "FAULTS",
    "FEWEST_CHANNELS",
    "MAINS",
    "NEAR",
    "SOUND",
    "Bursts",
    "Grid",
    "Watch",
    "frames_of",
    "in_sample",
    "join",
    "median",
    "power",
    "quantile",
    "reach",
]
