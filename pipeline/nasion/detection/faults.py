"""Judge whole channels on the sample."""

import numpy as np

from nasion import spans
from nasion.detection.neighbourhood import compare
from nasion.detection.strays import find_bridges, find_strays
from nasion.detection.stuck import find_flat, find_restless
from nasion.detection.suspects import Suspect
from nasion.models import Kriging
from nasion.sampling import Sensors, bursts, measure


def survey(blocks: list[np.ndarray], sensors: Sensors) -> tuple[Kriging, list[Suspect]]:
    """Find suspect channels, and fit kriging so that they cannot spoil the others' repairs.

    A suspect that still shows its part of the scalp, such as a bridged one, stays a neighbour.
    """
    sample = measure(blocks, sensors)
    suspects = judge(blocks, sensors, sample.bursts)
    return Kriging(sample, sensors, useless(suspects, len(sensors.names))), suspects


def examine(blocks: list[np.ndarray], sensors: Sensors) -> tuple[list[Suspect], bursts.Watch]:
    """Find suspect channels without a fit, and return what finds the others' bursts."""
    usual, found = bursts.in_sample(blocks, sensors)
    suspects = judge(blocks, sensors, found)
    return suspects, bursts.Watch(sensors, usual).without(useless(suspects, len(sensors.names)))


def useless(suspects: list[Suspect], size: int) -> np.ndarray:
    return np.isin(np.arange(size), [suspect.row for suspect in suspects if suspect.useless])


def judge(blocks: list[np.ndarray], sensors: Sensors, found: list[bursts.Bursts]) -> list[Suspect]:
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
