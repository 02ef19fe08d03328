"""Signal processing that files and streams share: bands, the STFT and Gaussian algebra."""

from nasion.dsp import stft
from nasion.dsp.blocks import Block, choose_blocks, levels_in, read_blocks
from nasion.dsp.brief import BRIEF_GAP_SECONDS, CROWDED_GAP_SECONDS, fill_brief
from nasion.dsp.patching import gap_ends, rough_fill
from nasion.dsp.segments import (
    SEGMENT_STEP_SECONDS,
    Segment,
    cut_segments,
    sample_at,
    segment_seconds,
    stack_short,
)
from nasion.dsp.sensors import EYES, TINY, Sensors
from nasion.dsp.signal import Piece, Reader, Signal
from nasion.dsp.spectra import BAND_EDGES_HZ, FRAME_SECONDS, MAX_SCORED_HZ, Spectra, block_spectra
