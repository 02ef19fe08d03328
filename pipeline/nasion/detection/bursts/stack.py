"""Stretches of one length on the coarse grid, and each channel's neighbours in them."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from nasion.detection.bursts import witnesses
from nasion.detection.bursts.coarse import Grid, centred, power
from nasion.detection.bursts.usual import OWN
from nasion.detection.bursts.witnesses import first_three, middle


class Company(NamedTuple):
    """Whom to ask about some windows."""

    rows: np.ndarray  # [events, 1 + witnesses], the event's own row first
    nearest: np.ndarray  # [3, events], the nearest rows that hold no mark there
    distance: np.ndarray  # [events, witnesses], metres, infinite for one with a mark


class Stack:
    """Row `number * channels + channel` is that channel in that stretch. Times count cells."""

    def __init__(
        self, arrays: list[np.ndarray], grid: Grid, positions: np.ndarray, usual: np.ndarray
    ) -> None:
        self.arrays, self.grid, self.positions = arrays, grid, positions
        self.judged = np.flatnonzero(np.isfinite(usual[:, OWN]))  # channels
        self.usual = np.tile(usual, (len(arrays), 1))
        self.levels = np.concatenate([grid.average(data) for data in arrays])
        self.slopes, self.count = grid.slopes(self.levels), self.levels.shape[1]

    @cached_property
    def _witnesses(self) -> tuple[np.ndarray, np.ndarray]:
        """Each judged channel's, nearest first, and how far away they are."""
        chosen = witnesses.choose(self.positions, self.judged, self.judged)
        heard = np.zeros((len(self.positions), chosen.shape[1]), int)
        heard[self.judged] = chosen
        return heard, np.linalg.norm(self.positions[heard] - self.positions[:, None], axis=2)

    def nearest(self, row: np.ndarray) -> np.ndarray:
        """Return the three rows [3, rows] nearest to each, marked or not."""
        channel = row % len(self.positions)
        return self._witnesses[0][channel, :3].T + row - channel

    def company(self, row: np.ndarray, start: np.ndarray, size: int) -> Company:
        channel = row % len(self.positions)
        heard, distance = (table[channel] for table in self._witnesses)
        heard += (row - channel)[:, None]
        probes = start[:, None, None] + np.r_[: size : self.grid.frame, size - 1]  # one a frame
        whole = np.isfinite(self.slopes[heard[..., None], probes]).all(axis=2)
        nearest = np.take_along_axis(heard, first_three(whole), axis=1).T
        return Company(np.c_[row, heard], nearest, np.where(whole, distance, np.inf))

    def around(self, start: np.ndarray, size: int, wanted: int) -> tuple[np.ndarray, int]:
        """Widen windows of `size` cells on both sides, as far as the stretch allows."""
        wanted = min(wanted, self.count)
        return (start - (wanted - size) // 2).clip(0, self.count - wanted), wanted

    def lacking(self, row: np.ndarray, start: np.ndarray, size: int) -> np.ndarray:
        """Return the levels [events, size] that the nearest neighbours lack, less their mean."""
        windows = sliding_window_view(self.levels, size, axis=1)
        nearest = centred(windows[self.company(row, start, size).nearest, start])
        return centred(windows[row, start] - middle(nearest))

    def fine_power(
        self, row: np.ndarray, nearest: np.ndarray, start: np.ndarray, size: int
    ) -> np.ndarray:
        """Return the power of the slopes at the recording's own rate that neighbours lack too."""
        number, channels = (
            row // len(self.positions),
            np.r_[row[None], nearest] % len(self.positions),
        )
        cell, powers = self.grid.cell, np.empty(len(row))
        for index in np.unique(number):
            here = number == index
            windows = sliding_window_view(self.arrays[index], size * cell, axis=1)
            own, *others = np.diff(windows[channels[:, here], start[here] * cell])
            powers[here] = np.fmin(power(own), power(own - middle(np.array(others))))
        return powers
