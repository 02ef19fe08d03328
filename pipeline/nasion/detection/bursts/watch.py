"""Look for bursts in stretches of a recording, against the levels that its sample has shown."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from nasion import spans
from nasion.detection.bursts.coarse import Grid
from nasion.detection.bursts.search import Found, reach, search
from nasion.detection.bursts.stack import Stack
from nasion.detection.bursts.usual import FEWEST_CHANNELS, FLOOR, OWN, usual_levels
from nasion.dsp import Sensors

FAULTS = ("clipped", "dropout", "hiss", "pop", "swing")
DOUBTS = ("sparse", "lone")  # a fault's shape but no neighbour to ask; no field but no such shape
CAUSES = FAULTS + DOUBTS  # a cell goes to the first that claims it
TRIAL = 2.5  # seconds, up to which a piece is one
Bursts = dict[str, np.ndarray]  # spans for each cause that was found, in the order of CAUSES
Stretch = tuple[np.ndarray, int]  # volts [channels, samples], and the first's index in its piece


@dataclass(frozen=True, eq=False)
class BurstDetector:
    sensors: Sensors
    usual: np.ndarray  # see `usual_levels`

    @property
    def margin(self) -> int:
        """How many samples away the data can decide whether a sample is in a burst."""
        return reach(self.sensors.sfreq)

    def without(self, broken: np.ndarray) -> "BurstDetector":
        """Neither judge nor ask the channels in `broken`, bool [channels]."""
        return BurstDetector(self.sensors, np.where(broken[:, None], np.nan, self.usual))

    def find(self, data: np.ndarray, first: int) -> Bursts:
        return self.find_all([(data, first)])[0]

    def find_all(self, stretches: Sequence[Stretch]) -> list[Bursts]:
        """Judge each stretch by itself. Those of one length, as epochs are, share the work."""
        grid, size = Grid.at(self.sensors.sfreq), len(self.usual)
        skips = [-first % (grid.cell * grid.frame) for _, first in stretches]
        alike = defaultdict(list)
        for number, (data, _) in enumerate(stretches):
            alike[data.shape[1], skips[number]].append(number)
        # Until the end, row `number * size + channel` is that channel in that stretch.
        found = {cause: [spans.as_spans()] for cause in CAUSES}
        found["clipped"] += self._clipped([data for data, _ in stretches])
        enough = np.isfinite(self.usual[:, OWN]).sum() >= FEWEST_CHANNELS
        for (length, skip), numbers in alike.items():
            if not enough or (length - skip) // grid.cell < 2 * grid.tick:
                continue
            arrays = [stretches[number][0][:, skip:] for number in numbers]
            stack = Stack(arrays, grid, self.sensors.positions, self.usual)
            for cause, cells in _widened(search(stack), stack):
                samples = spans.shift(cells * [1, grid.cell, grid.cell], skip)
                samples[:, 0] = np.take(numbers, cells[:, 0] // size) * size + cells[:, 0] % size
                samples[cells[:, 2] >= stack.count, 2] = length
                found[cause].append(spans.clip(samples, 0, length))
        return _by_stretch(found, size, len(stretches))

    def _clipped(self, arrays: list[np.ndarray]) -> Iterable[np.ndarray]:
        rows = np.flatnonzero(np.isfinite(self.usual[:, FLOOR:]).any(axis=1))
        for number, data in enumerate(arrays if len(rows) else ()):
            at_limit = (data[rows, :, None] == self.usual[rows, None, FLOOR:]).any(axis=2)
            found = spans.from_mask(at_limit)
            found[:, 0] = number * len(data) + rows[found[:, 0]]
            yield found


def _widened(found: Found, stack: Stack) -> Found:
    """Hiss or a swing that fills much of a trial leaves no sound end to meet, so all of it goes."""
    for cause, cells in found:
        if cause in ("hiss", "swing") and stack.count <= TRIAL * stack.grid.rate:
            row, start, stop = spans.merge(cells).T
            much = np.flatnonzero(np.bincount(row, stop - start) > stack.count / 3)
            cells = np.r_[cells, spans.on_rows(much, [(0, stack.count)])]
        yield cause, cells


def _by_stretch(found: dict[str, list[np.ndarray]], size: int, count: int) -> list[Bursts]:
    each: list[Bursts] = [{} for _ in range(count)]
    taken = spans.as_spans()
    for cause, groups in found.items():
        if len(cells := np.concatenate(groups)):
            fresh, taken = spans.subtract(cells, taken), np.r_[taken, cells]
            numbers, firsts = np.unique(fresh[:, 0] // size, return_index=True)
            fresh[:, 0] %= size
            for number, part in zip(numbers, np.split(fresh, firsts)[1:], strict=True):
                each[number][cause] = part
    return each


def in_sample(blocks: list[np.ndarray], sensors: Sensors) -> tuple[np.ndarray, list[Bursts]]:
    """Learn the usual levels from the sample, and find the bursts in each of its blocks."""
    usual = usual_levels(blocks, sensors)
    return usual, BurstDetector(sensors, usual).find_all([(block, 0) for block in blocks])


def join_bursts(each: Iterable[Bursts]) -> Bursts:
    groups: dict[str, list[np.ndarray]] = defaultdict(list)
    for found in each:
        for cause, cells in found.items():
            groups[cause] += [cells] if len(cells) else []
    return {cause: spans.merge(*groups[cause]) for cause in CAUSES if groups[cause]}
