"""Judge whole channels on the sample, and say what a fit may learn from."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from nasion import spans
from nasion.detection import bursts
from nasion.detection.bursts import BurstDetector, Bursts
from nasion.detection.neighbourhood import compare
from nasion.detection.strays import find_bridges, find_strays
from nasion.detection.stuck import find_flat, find_restless
from nasion.detection.suspects import SuspectChannel
from nasion.dsp import Sensors, Spectra, block_spectra

MIN_CLEAN_FRAMES = 8  # for a channel to be trusted


@dataclass(frozen=True, eq=False)
class Screening:
    blocks: list[np.ndarray]
    sensors: Sensors
    suspects: list[SuspectChannel]
    useless: np.ndarray
    bursts: list[Bursts]
    detector: BurstDetector

    @cached_property
    def spectra(self) -> Spectra:
        excluded = [spans.merge(*found.values()) for found in self.bursts]
        return block_spectra(self.blocks, self.sensors, excluded)

    @cached_property
    def clean_frames(self) -> np.ndarray:
        return np.where(self.useless, -1, (~self.spectra.hidden).sum(axis=1))

    @cached_property
    def trusted(self) -> np.ndarray:
        return self.clean_frames >= min(MIN_CLEAN_FRAMES, np.sort(self.clean_frames)[-2])


def screen(
    blocks: list[np.ndarray], sensors: Sensors, suspects: list[SuspectChannel] | None = None
) -> Screening:
    """Find the suspect channels, unless they are given, and the bursts in each block."""
    usual, found = bursts.in_sample(blocks, sensors)
    suspects = judge(blocks, sensors, found) if suspects is None else suspects
    broken = useless(suspects, len(sensors.names))
    detector = bursts.BurstDetector(sensors, usual).without(broken)
    return Screening(blocks, sensors, suspects, broken, found, detector)


def useless(suspects: list[SuspectChannel], size: int) -> np.ndarray:
    return np.isin(np.arange(size), [suspect.row for suspect in suspects if suspect.useless])


def judge(
    blocks: list[np.ndarray], sensors: Sensors, found: list[bursts.Bursts]
) -> list[SuspectChannel]:
    """Return the channels of which little is sound, given the bursts in each block."""
    if not blocks:
        return []
    grid = bursts.Grid.at(sensors.sfreq)
    averaged = [grid.average(block) for block in blocks]
    levels = bursts.frames_of(averaged, grid.frame)
    if not levels.size:
        return []
    flat, still = find_flat(levels, sensors)

    shares, seen = {}, np.isfinite(levels).all(axis=2)
    for cause in bursts.FAULTS:
        if any(cause in each for each in found):
            masks = [
                spans.to_mask(_in_cells(each.get(cause, spans.as_spans()), grid), block.shape)
                for each, block in zip(found, averaged, strict=True)
            ]
            inside = bursts.frames_of(masks, grid.frame)
            # What is left between a channel's clipped peaks is of no use.
            spoilt = inside.any(axis=2) if cause == "clipped" else inside.mean(axis=2)
            shares[cause] = (spoilt * seen).sum(axis=1) / seen.sum(axis=1).clip(1)
            levels[inside] = np.nan
    restless = [suspect for suspect in find_restless(shares) if not still[suspect.row]]

    around = compare(levels, sensors, ~still & ~useless(restless, len(still)))
    suspects = [*find_strays(around), *find_bridges(around, sensors.names), *restless, *flat]
    suspects.sort(key=lambda suspect: suspect.kind != "doubtful")
    return sorted({suspect.row: suspect for suspect in suspects}.values())  # the last one counts


def _in_cells(samples: np.ndarray, grid: bursts.Grid) -> np.ndarray:
    return (samples + np.array([0, 0, grid.cell - 1])) // [1, grid.cell, grid.cell]
