"""How far each channel usually is from its neighbours, learnt from the sample."""

import numpy as np

from nasion.detection.bursts import witnesses
from nasion.detection.bursts.coarse import Grid, frames_of, power
from nasion.detection.bursts.witnesses import first_three, median, middle, quantile
from nasion.dsp import TINY, Sensors

FEWEST_CHANNELS = 4
MOST_SECONDS = 40  # more change a median little
SOUND = 0.25  # share of the time that a channel must work, or it counts as broken throughout
STILL = 0.05**2  # of its usual power and of the others', under which a channel has dropped out
CLIPPED_TIME = 0.003  # share of the samples at an extreme that shows it to be the amplifier's limit
# The table's columns. FAST and SLOW are powers (V²) of what the neighbours lack: of its slopes, and
# of its levels through a second. OWN is the channel's own power in a tick, and FINE that of its
# slopes at the full rate. FLOOR and CEILING are the volts at which it clips.
FAST, SLOW, OWN, FINE, FLOOR, CEILING = range(6)


def usual_levels(blocks: list[np.ndarray], sensors: Sensors) -> np.ndarray:
    """Return the table [channels, 6] that `find` compares with, NaN where nothing is known."""
    grid, table = Grid.at(sensors.sfreq), np.full((len(sensors.names), 6), np.nan)
    if not blocks:
        return table
    table[:, FLOOR:] = _rails(blocks)
    levels = frames_of([grid.average(block) for block in blocks], 2 * grid.frame)
    levels = levels[:, :: -(-levels.shape[1] // MOST_SECONDS) or 1].copy()
    whole = np.isfinite(levels).all(axis=2)
    rows = np.flatnonzero(whole.any(axis=1))
    if len(rows) < FEWEST_CHANNELS or levels.shape[2] < 2 * grid.tick:
        return table
    levels -= levels.mean(axis=2, keepdims=True)
    heard = witnesses.choose(sensors.positions, rows, rows)
    nearest = np.take_along_axis(heard[..., None], first_three(whole[heard]), axis=1)
    second = np.arange(levels.shape[1])

    def lacking(series: np.ndarray) -> np.ndarray:
        return series[rows] - middle(series[nearest.swapaxes(0, 1), second])

    own = grid.by_tick(levels[rows]).var(axis=3)  # [rows, seconds, ticks]
    lively = quantile(own.reshape(len(rows), -1), 1 - SOUND / 2, axis=1)
    table[rows, OWN] = np.minimum(lively, np.median(lively))[:, 0]
    moving = own > STILL * table[rows, OWN, None, None]
    fast = np.where(moving, power(grid.by_tick(lacking(grid.slopes(levels)))), np.nan)
    slow = np.where(moving.all(axis=2), lacking(levels).var(axis=2), np.nan)
    ticks = frames_of([block[rows, : grid.cell * grid.frame] for block in blocks], grid.tick)
    fine = power(np.diff(ticks))
    for column, powers in ((FAST, fast.reshape(len(rows), -1)), (SLOW, slow), (FINE, fine)):
        # The median, unless the channel is faulty for half of the time.
        usual = np.minimum(median(powers, axis=1), 3 * quantile(powers, SOUND, axis=1))
        table[rows, column] = np.maximum(usual, median(usual, axis=0))[:, 0] + TINY
    return table


def _rails(blocks: list[np.ndarray]) -> np.ndarray:
    """Return the floor and ceiling [channels, 2] at which each channel stays, or else NaN."""
    ends = np.array([[f.reduce(block, axis=1) for f in (np.fmin, np.fmax)] for block in blocks])
    rails = np.c_[np.fmin.reduce(ends[:, 0]), np.fmax.reduce(ends[:, 1])]
    held = np.zeros(rails.shape)
    for block, reached in zip(blocks, ends.mT == rails, strict=True):
        for row, side in np.argwhere(reached):
            there = block[row] == rails[row, side]
            held[row, side] += np.count_nonzero(there[1:] & there[:-1])
    clips = held > max(2, CLIPPED_TIME * sum(block.shape[1] for block in blocks))
    return np.where(clips & (rails[:, :1] < rails[:, 1:]), rails, np.nan)
