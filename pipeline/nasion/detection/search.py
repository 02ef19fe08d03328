"""The two ways into detection for a file: `screen` a sample, or `plan_search` of all of it."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import groupby

import numpy as np

from nasion import dsp, spans
from nasion.detection.bursts import BurstDetector
from nasion.detection.channels import among, find_flat, judge_channels, useless_mask
from nasion.detection.coarse import Sample, learn_baseline
from nasion.detection.config import DEFAULT_CONFIG, DetectionConfig
from nasion.detection.findings import (
    Bursts,
    Detections,
    SuspectChannel,
    join_bursts,
    on_channels,
    on_the_cap,
)
from nasion.detection.pairs import PairsDetector, Potentials, judge_pairs, on_their_channels
from nasion.detection.sound import (
    MIN_SOUND_CHANNELS,
    NO_EEG,
    find_sound,
    in_unit_of,
    list_huge,
    list_no_eeg,
)
from nasion.dsp import Piece, Segment, Sensors, Signal, Spectra


@dataclass(frozen=True, eq=False)
class Screening:
    """What is wrong in a sample, and what a fit may learn from the rest."""

    blocks: list[np.ndarray]
    sensors: Sensors
    suspects: list[SuspectChannel]
    useless: np.ndarray  # bool [channels], with nothing of the scalp left in them
    #: For the rest of the recording. It ignores the useless channels.
    detector: BurstDetector | PairsDetector
    known_bursts: list[Bursts] | None  # of each block, if this detector has been through them
    doubt: str | None  # about the cap as a whole

    @cached_property
    def bursts(self) -> list[Bursts]:
        """Those of each block. A search of the whole recording never asks for them."""
        return self.known_bursts or self.detector.find_all([(block, 0) for block in self.blocks])

    @cached_property
    def spectra(self) -> Spectra:
        """The sample's STFT, without its marks and bursts."""
        rows = range(len(self.sensors.names))
        excluded = [
            spans.merge(on_channels(found), spans.on_rows(rows, on_the_cap(found)))
            for found in self.bursts
        ]
        return dsp.block_spectra(self.blocks, self.sensors, excluded)

    @cached_property
    def clean_frames(self) -> np.ndarray:
        """How many frames of `spectra` each channel is in, or -1 for a useless channel."""
        return np.where(self.useless, -1, (~self.spectra.hidden).sum(axis=1))

    @cached_property
    def trusted(self) -> np.ndarray:
        """The channels that a fit learns from and predicts from, as bool [channels].

        They have `trusted_min_frames` clean frames, or are the best two. A suspect that still shows
        its part of the scalp, such as a bridged one, is trusted.
        """
        second_best = np.sort(self.clean_frames)[-2]
        return self.clean_frames >= min(self.detector.config.trusted_min_frames, second_best)


def screen(
    blocks: list[np.ndarray],
    sensors: Sensors,
    suspects: list[SuspectChannel] | None = None,
    config: DetectionConfig = DEFAULT_CONFIG,
) -> Screening:
    """Find the bursts in a sample, and then judge each channel on what they leave.

    Parameters
    ----------
    blocks : list of array, shape (n_channels, n_samples)
        Volts, with NaN where nothing may be read, as `dsp.read_blocks` gives them.
    suspects : list of SuspectChannel, optional
        An earlier judgement of the channels, to keep in place of a new one.
    """
    sample = Sample.of(blocks, sensors, in_unit_of(blocks, config))
    return _screen_pairs(sample, suspects) if sensors.pairs else _screen(sample, suspects)


def _screen(sample: Sample, suspects: list[SuspectChannel] | None) -> Screening:
    blocks, sensors, n_channels = sample.blocks, sample.sensors, len(sample.sensors.names)

    def detector_for(sound: np.ndarray, ignored: np.ndarray) -> BurstDetector:
        return BurstDetector(sensors, learn_baseline(sample, sound, ignored), sample.config)

    ignored, bursts, doubt = None, None, None
    if suspects is None and not sample.is_empty:
        sound, huge, no_field, doubt = find_sound(sample)
        flat, still = find_flat(sample, sound)
        ignored = useless_mask(flat, n_channels) | huge
        detector = detector_for(sound, ignored)
        bursts = detector.find_in_blocks(blocks)
        judged = judge_channels(sample, bursts, sound, still | huge)
        no_eeg = list_no_eeg(no_field & np.isfinite(sample.frames).any(axis=(1, 2)))
        suspects = sorted({x.row: x for x in [*no_eeg, *judged, *list_huge(huge), *flat]}.values())
    suspects = suspects or []

    # With no head to compare with, marks are repaired from whatever there is.
    no_head = _has_no_head(blocks, suspects, n_channels)
    useless = useless_mask([] if no_head else suspects, n_channels)
    if ignored is None or (ignored != useless).any():
        detector, bursts = detector_for(~useless, useless), None
    detector, bursts = replace(detector, no_head=no_head), [{}] * len(blocks) if no_head else bursts
    return Screening(blocks, sensors, suspects, useless, detector, bursts, doubt)


def _has_no_head(blocks: list[np.ndarray], suspects: list[SuspectChannel], size: int) -> bool:
    broken = among(size, (one for one in suspects if one.kind in NO_EEG))
    if not broken.any():
        return False
    readable = np.any([np.isfinite(block).any(axis=1) for block in blocks], axis=0)
    return bool((readable & ~broken).sum() < MIN_SOUND_CHANNELS)


def _screen_pairs(sample: Sample, suspects: list[SuspectChannel] | None) -> Screening:
    """Judge each channel by itself, and then the electrodes, on their estimated potentials."""
    blocks, sensors, n_channels = sample.blocks, sample.sensors, len(sample.sensors.names)
    of_channels, broken = judge_pairs(sample)
    potentials = Potentials.fit(sample, useless_mask(broken, n_channels))
    gaps = of_channels.find_in_blocks(blocks)
    estimated = list(map(potentials.of, blocks, gaps))
    electrodes = _screen(Sample.of(estimated, sensors.electrodes, sample.config), None)
    if suspects is None:
        found = [*on_their_channels(electrodes.suspects, sensors), *broken]
        found.sort(key=lambda one: (one.kind in NO_EEG, one.kind != "doubtful"))
        suspects = sorted({one.row: one for one in found}.values(), key=lambda one: one.row)
    no_head = _has_no_head(blocks, suspects, n_channels)
    useless = useless_mask([] if no_head else suspects, n_channels)
    assert isinstance(electrodes.detector, BurstDetector)
    of_electrodes = replace(electrodes.detector, no_head=no_head)
    detector = PairsDetector(sensors, of_channels, of_electrodes, potentials)
    bursts = list(map(detector.join, gaps, electrodes.bursts))
    return Screening(blocks, sensors, suspects, useless, detector, bursts, electrodes.doubt)


@dataclass(frozen=True, eq=False)
class Search:
    """A search for bursts, in batches that may run in any order and in any process."""

    signal: Signal
    pieces: list[Piece]
    channels: list[SuspectChannel]
    detector: BurstDetector | PairsDetector
    batches: list[list[Segment]]

    def run(self) -> Detections:
        """Search every batch in this process."""
        return self.findings(map(self.bursts_in, self.batches))

    def findings(self, results: Iterable[Bursts]) -> Detections:
        """Join what `bursts_in` gave for each batch."""
        sensors, marked = self.detector.sensors, self.signal.marked_in(self.pieces)
        return Detections(self.channels, join_bursts(results), sensors, self.pieces, marked)

    def bursts_in(self, batch: list[Segment]) -> Bursts:
        """Return the bursts of a batch, as spans in the channels' own samples."""
        signal, margin = self.signal, self.detector.margin
        firsts, stretches = [], []
        for segment in batch:
            low, high = segment.extent
            first, last = max(low, segment.start - margin), min(high, segment.stop + margin)
            firsts.append(first)
            stretches.append((signal.read(segment.piece, first, last), first - low))
        found, each = [], self.detector.find_all(stretches)
        for segment, first, bursts in zip(batch, firsts, each, strict=True):
            for cause, local in bursts.items():
                aligned = spans.clip(spans.shift(local, first), segment.start, segment.stop)
                own = spans.clip(spans.shift(aligned, signal.delays), *segment.piece)
                found.append({cause: own})
        return join_bursts(found)


def plan_search(
    signal: Signal,
    sensors: Sensors,
    pieces: list[Piece],
    rejected: np.ndarray,
    config: DetectionConfig = DEFAULT_CONFIG,
) -> Search:
    """Judge the whole channels on a sample, and cut the search for bursts into batches.

    The sample avoids the `rejected` times [n, 2]. The search covers every piece.
    """
    n_channels, sfreq = len(sensors.names), sensors.sfreq
    blocks = dsp.choose_blocks(pieces, rejected, sfreq, n_channels)
    screening = screen(dsp.read_blocks(signal, blocks, rejected), sensors, config=config)
    seconds = dsp.segment_seconds(n_channels, sfreq)
    segments = dsp.cut_segments(signal, pieces, sfreq, seconds)
    # Short pieces, such as epochs, share a batch.
    batches = groupby(segments, lambda segment: segment.start // (seconds * sfreq))
    return Search(
        signal, pieces, screening.suspects, screening.detector, [list(x) for _, x in batches]
    )
