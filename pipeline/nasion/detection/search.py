"""Search a whole recording for faults, before anything is fitted or repaired."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import groupby

import numpy as np

from nasion import spans
from nasion.detection.bursts import BurstDetector, Bursts, join_bursts
from nasion.detection.screening import screen
from nasion.detection.suspects import Findings, SuspectChannel
from nasion.dsp import (
    Piece,
    Segment,
    Sensors,
    Signal,
    choose_blocks,
    cut_segments,
    read_blocks,
    segment_seconds,
)


@dataclass(frozen=True, eq=False)
class Search:
    """A search for bursts, in batches that may run in any order and in any process."""

    signal: Signal
    channels: list[SuspectChannel]
    detector: BurstDetector
    batches: list[list[Segment]]

    def run(self) -> Findings:
        """Search every batch in this process."""
        return self.findings(map(self.bursts_in, self.batches))

    def findings(self, results: Iterable[Bursts]) -> Findings:
        """Join what `bursts_in` gave for each batch."""
        return Findings(self.channels, join_bursts(results))

    def bursts_in(self, batch: list[Segment]) -> Bursts:
        """Return the bursts of a batch, as spans on the channels' own clocks."""
        signal, margin = self.signal, self.detector.margin
        firsts = [max(one.extent[0], one.start - margin) for one in batch]
        stretches = [
            (
                signal.read(one.piece, first, min(one.extent[1], one.stop + margin)),
                first - one.extent[0],
            )
            for one, first in zip(batch, firsts, strict=True)
        ]
        found = []
        for one, first, each in zip(batch, firsts, self.detector.find_all(stretches), strict=True):
            for cause, cells in each.items():
                aligned = spans.clip(spans.shift(cells, first), one.start, one.stop)
                found.append({cause: spans.clip(spans.shift(aligned, signal.delays), *one.piece)})
        return join_bursts(found)


def plan_search(
    signal: Signal, sensors: Sensors, pieces: list[Piece], rejected: np.ndarray
) -> Search:
    """Judge the whole channels on a sample, and cut the search for bursts into batches."""
    n_channels, sfreq = len(sensors.names), sensors.sfreq
    blocks = choose_blocks(pieces, rejected, sfreq, n_channels)
    screening = screen(read_blocks(signal, blocks, rejected), sensors)
    seconds = segment_seconds(n_channels, sfreq)
    segments = cut_segments(signal, pieces, sfreq, seconds)
    # Short pieces, such as epochs, share a batch.
    batches = groupby(segments, lambda segment: segment.start // (seconds * sfreq))
    return Search(signal, screening.suspects, screening.detector, [list(x) for _, x in batches])
