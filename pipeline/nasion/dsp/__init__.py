"""Signal processing that files and streams share: bands, the STFT and Gaussian algebra."""

from nasion.dsp import stft
from nasion.dsp.derivation import Derivation, Pairs, Sensors
from nasion.dsp.gaps import BRIEF_GAP_SECONDS, CROWDED_GAP_SECONDS, fill_brief, gap_ends, rough_fill
from nasion.dsp.mains import NOTCH_SECONDS, harmonics, mains_shares, without_lines
from nasion.dsp.sample import (
    Block,
    Spectra,
    block_spectra,
    choose_blocks,
    levels_in,
    read_blocks,
    typical_length,
)
from nasion.dsp.signal import (
    SEGMENT_STEP_SECONDS,
    TINY,
    Hertz,
    Piece,
    Reader,
    Segment,
    Signal,
    cut_segments,
    sample_at,
    segment_seconds,
    stack_short,
)
from nasion.dsp.stft import BAND_EDGES_HZ, LEVEL, MAX_SCORED_HZ, Bands
