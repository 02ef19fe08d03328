"""The clean stretches that a fit may learn from, and the bursts that they leave out."""

from nasion.sampling import bursts, frames
from nasion.sampling.blocks import Block, choose_blocks, levels_in, read_blocks
from nasion.sampling.brief import BRIEF, CROWDED, fill_brief
from nasion.sampling.patching import gap_ends, patch
from nasion.sampling.segments import (
    Segment,
    cut_segments,
    stack_short,
    window_start,
    windows_per_segment,
)
from nasion.sampling.sensors import EYES, TINY, Sensors
from nasion.sampling.signal import Piece, Reader, Signal
from nasion.sampling.spectra import BANDS, FRAME, TOP, Sample, measure
