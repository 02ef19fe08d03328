"""Detection where channels are pairs of electrodes, as in a bipolar chain.

A channel can be flat, clip or drop out by itself. Every other fault is an electrode's, and is found
by the usual rules on the electrodes' estimated potentials. It then spoils each of its channels.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Self

import numpy as np

from nasion import spans
from nasion.detection.bursts import BurstDetector
from nasion.detection.channels import find_flat, judge_channels, useless_mask
from nasion.detection.coarse import (
    Sample,
    cut_frames,
    learn_baseline,
    mean_square,
    median,
    quantile,
)
from nasion.detection.config import DetectionConfig
from nasion.detection.findings import (
    CHANNEL_CAUSES,
    STRETCHES,
    Bursts,
    SuspectChannel,
    join_bursts,
    on_channels,
    pairs_kind,
)
from nasion.dsp import TINY, Pairs, Sensors


def judge_pairs(sample: Sample) -> tuple[BurstDetector, list[SuspectChannel]]:
    """Return a detector of the faults that one channel has by itself, and those that last.

    Noise counts only on a channel whose electrodes both have another, which does not share it.
    """
    sensors, config, size = sample.sensors, sample.config, len(sample.sensors.names)
    assert sensors.pairs
    flat: list[SuspectChannel] = []
    still = np.zeros(size, bool)
    if not sample.is_empty:
        # One loose reference makes half of the channels loud, so the quieter ones set the scale.
        ranges = median(np.ptp(sample.frames, axis=2), axis=1)
        usual = np.where(ranges > config.quiet_range_v, ranges, np.nan)
        is_loud = ranges > config.pairs_loud_range_ratio * quantile(usual, 1 / 4, axis=0)
        flat, still = find_flat(sample, (ranges > config.min_range_v) & ~is_loud)
    detector = BurstDetector(sensors, learn_baseline(sample, ~still, still), config, compares=False)
    if sample.is_empty:
        return detector, []
    bursts = detector.find_in_blocks(sample.blocks)
    ends = abs(sensors.pairs.matrix) > 1 / 2
    is_inner = ~(ends & (ends.sum(axis=0) == 1)).any(axis=1)
    # An electrode's noise makes its channels loud too, so size alone tells nothing here.
    by_residual = replace(config, isolated_power_ratio=np.inf, gain_power_ratio=np.inf)
    broken = [
        one._replace(hertz=None)
        for one in judge_channels(replace(sample, config=by_residual), bursts, ~still, still)
        if one.kind in ("flat", "saturated")
        or (one.kind == "noisy" and one.useless and is_inner[one.row])
    ]
    return detector.without(useless_mask(broken, size)), [*broken, *flat]


def on_their_channels(suspects: list[SuspectChannel], sensors: Sensors) -> Iterator[SuspectChannel]:
    """Turn suspect electrodes into their channels. Those of a reference still feed a repair."""
    assert sensors.pairs
    for one in suspects:
        is_reference = bool(sensors.pairs.is_reference[one.row])
        # A bridge shows as a flat channel, and a quiet electrode only by the choice of a reference.
        # A reference lies apart, and always has much of its own.
        if one.kind not in ("flat", "bridged", *["doubtful"] * is_reference):
            kind, useless = pairs_kind(one.kind, is_reference), one.useless and not is_reference
            for row in sensors.pairs.channels_of(one.row).tolist():
                yield SuspectChannel(row, kind, one.reason, useless, one.hertz, one.row)


@dataclass(frozen=True, eq=False)
class Potentials:
    """Estimates the electrodes' potentials from the channels that are not `ignored`."""

    pairs: Pairs
    noise: np.ndarray  # [electrodes], as a multiple of a quiet channel's power
    ignored: np.ndarray  # bool [channels]

    @classmethod
    def fit(cls, sample: Sample, ignored: np.ndarray) -> Self:
        """A noisy electrode makes all its channels loud, and must not set where its chain lies."""
        grid, sensors, loudness = sample.grid, sample.sensors, np.full(len(ignored), np.nan)
        assert sensors.pairs
        if not sample.is_empty:
            volts = cut_frames(sample.coarse, 4 * grid.second)
            for power in (volts.var(axis=2), mean_square(grid.slopes(volts))):
                power = np.where(ignored, np.nan, median(power, axis=1))
                loudness = np.fmax(loudness, power / (quantile(power, 1 / 4, axis=0) + TINY))
        noise = np.ones(len(sensors.pairs.names))
        for electrode in sensors.pairs.most_used_first():  # which explains the end of a chain
            rows = sensors.pairs.channels_of(electrode)
            if len(rows := rows[np.isfinite(loudness[rows])]):  # a marked channel tells nothing
                noise[electrode] = max(1, loudness[rows].min())
                loudness[rows] /= noise[electrode]
        return cls(sensors.pairs, noise**2, ignored)

    def of(self, data: np.ndarray, gaps: Bursts) -> np.ndarray:
        """Return [electrodes, samples], with NaN where none of an electrode's channels is sound.

        The estimate jumps where a channel comes or goes, so that sample is NaN too.
        """
        missing = np.isnan(data) | spans.to_mask(on_channels(gaps), data.shape)
        missing[self.ignored] = True
        cuts = np.flatnonzero((missing[:, 1:] != missing[:, :-1]).any(axis=0)) + 1
        potentials = np.empty((len(self.noise), data.shape[1]))
        for start, stop in pairwise([0, *cuts, data.shape[1]]):
            seen = ~missing[:, start]
            weights = self.pairs.potentials(seen, self.noise)[:, seen]
            potentials[:, start:stop] = weights @ data[seen, start:stop]
            potentials[self.pairs.lost(~seen), start:stop] = np.nan
        potentials[:, cuts] = np.nan
        return potentials


@dataclass(frozen=True, eq=False)
class PairsDetector:
    """Does for pairs what a `BurstDetector` does. Its spans lie on channels."""

    sensors: Sensors
    of_channels: BurstDetector
    of_electrodes: BurstDetector
    potentials: Potentials

    @property
    def config(self) -> DetectionConfig:
        return self.of_channels.config

    @property
    def margin(self) -> int:
        return self.of_channels.margin + self.of_electrodes.margin

    def without(self, ignored: np.ndarray) -> Self:
        potentials = replace(self.potentials, ignored=self.potentials.ignored | ignored)
        return replace(self, of_channels=self.of_channels.without(ignored), potentials=potentials)

    def find_all(self, stretches: Sequence[tuple[np.ndarray, int]]) -> list[Bursts]:
        gaps = self.of_channels.find_all(stretches)
        estimated = [
            (self.potentials.of(data, found), first)
            for (data, first), found in zip(stretches, gaps, strict=True)
        ]
        return list(map(self.join, gaps, self.of_electrodes.find_all(estimated)))

    def join(self, of_channels: Bursts, of_electrodes: Bursts) -> Bursts:
        """Put each electrode's bursts on its channels, beside the channels' own."""
        each, pairs = [of_channels], self.potentials.pairs
        for cause, found in of_electrodes.items():
            if cause in STRETCHES and cause not in CHANNEL_CAUSES:
                each.append({cause: found})
            for electrode in () if cause in (*STRETCHES, *CHANNEL_CAUSES) else set(found[:, 0]):
                times = found[found[:, 0] == electrode, 1:]
                each.append({cause: spans.on_rows(pairs.channels_of(electrode), times)})
        return join_bursts(each)
