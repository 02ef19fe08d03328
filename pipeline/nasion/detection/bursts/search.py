"""Find where one electrode fails: no neighbour sees the event, and its shape is a fault's.

A cheap screen picks the few moments at which a channel is unusually far from its neighbours, and
only those are looked at closely. Every decision rests on the data within `reach` of it.
"""

from collections.abc import Iterator

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.ndimage import maximum_filter1d

from nasion import spans
from nasion.detection.bursts import waveforms, witnesses
from nasion.detection.bursts.coarse import FRAME_TICKS, Grid, centred, power
from nasion.detection.bursts.stack import Stack
from nasion.detection.bursts.usual import FAST, FINE, OWN, SLOW, STILL
from nasion.detection.bursts.witnesses import EARSHOT, middle

Found = Iterator[tuple[str, np.ndarray]]

# Times the usual power. The sound channels of real recordings seldom pass any but the screen.
SCREEN, HISS, SWING, LONE = 3.5, 12, 15, 50
POP, POP_OVER_LEVEL = 7, 6  # times the usual slope, and the usual level
LONGEST = 14  # ticks for which a pop is followed, and on each side of a swing
TRAIN = 0.7  # seconds on either side of a jump, in which two more like it make a rhythm
BATCH = 1024  # moments looked at together, which bounds the memory
IN_CACHE = 30_000  # cells


def reach(sfreq: float) -> int:
    """Return how many samples away the data can decide whether a sample is in a burst."""
    grid = Grid.at(sfreq)
    return grid.cell * grid.tick * (2 * LONGEST + 3 * FRAME_TICKS)


def search(stack: Stack) -> Found:
    grid, usual = stack.grid, stack.usual
    ticks = grid.by_tick(stack.levels)
    means = ticks @ np.full(grid.tick, 1 / grid.tick)
    spread = power(ticks - means[..., None])
    yield "dropout", (dropouts := _dropouts(stack, spread))

    pops = [spans.as_spans()]
    for row, tick in _batches(_screen(stack)):
        found = dict(_fast(stack, row, tick))
        pops.append(found.pop("pop", pops[0]))
        yield from found.items()
    if any(map(len, pops)):
        yield "pop", _tails(stack, np.concatenate(pops), dropouts)

    size, last = min(2 * FRAME_TICKS, means.shape[1]), means.shape[1]
    starts = np.arange(0, last - size + FRAME_TICKS, FRAME_TICKS).clip(max=last - size)
    moved = power(centred(means[:, starts[:, None] + np.arange(size)]))
    for row, second in _batches(moved > SWING * usual[:, [SLOW]]):
        yield "swing", _swings(stack, row, starts[second] * grid.tick)


def _screen(stack: Stack) -> np.ndarray:
    """Return the [rows, ticks] that are loud, both as they are and beside their neighbours."""
    grid, limits = stack.grid, SCREEN * stack.usual[:, [FAST]]
    loud = power(grid.by_tick(stack.slopes)) > limits
    rows = np.flatnonzero(loud.any(axis=1))
    step = 1 + IN_CACHE // stack.count
    for some in (rows[at : at + step] for at in range(0, len(rows), step)):
        lacking = power(
            grid.by_tick(stack.slopes[some] - middle(stack.slopes[stack.nearest(some)]))
        )
        # Around a neighbour's mark, others are asked in its place.
        unsure = maximum_filter1d(np.isnan(lacking), 2 * FRAME_TICKS + 1)
        loud[some] &= unsure | (lacking > limits[some])
    return loud


def _dropouts(stack: Stack, spread: np.ndarray) -> np.ndarray:
    """Two ticks or more in which a channel stands still while others move."""
    still = spread < STILL * stack.usual[:, [OWN]]
    if not still.any():
        return spans.as_spans()
    by_stretch = spread.reshape(len(stack.arrays), -1, spread.shape[1])
    others = witnesses.quantile(by_stretch[:, stack.judged], 0.75, axis=1)
    still &= (by_stretch < STILL * others).reshape(spread.shape)
    found = spans.from_mask(still)
    found = found[found[:, 2] - found[:, 1] > 1] + [0, -1, 1]  # it begins and ends mid-tick
    return found * [1, stack.grid.tick, stack.grid.tick]


def _fast(stack: Stack, row: np.ndarray, tick: np.ndarray) -> Found:
    """Judge ticks by the slopes of the frame around each. Pops come as (row, cell, sign)."""
    grid = stack.grid
    start, size = stack.around(tick * grid.tick, grid.tick, grid.frame)
    channels, nearest, distance = stack.company(row, start, size)
    windows = sliding_window_view(stack.slopes, size, axis=1)
    lacking = windows[row, start] - middle(windows[nearest, start])
    away = (start[:, None] + np.arange(size)) // grid.tick - tick[:, None]  # in ticks
    loud = power(lacking * (away == 0)) * size / grid.tick
    kept = loud > SCREEN * stack.usual[row, FAST]
    if not kept.any():
        return
    fine = stack.fine_power(row[kept], nearest[:, kept], start[kept], size)
    row, tick, start, channels, distance, lacking, away, loud = (
        values[kept] for values in (row, tick, start, channels, distance, lacking, away, loud)
    )
    usual = stack.usual[row]
    jump = waveforms.jumps(lacking, away == 0, grid.rate)
    least = np.maximum(POP**2 * usual[:, FAST], POP_OVER_LEVEL**2 * usual[:, SLOW])
    pop = jump.abrupt & (jump.size**2 > least)
    # Averaging down hides most of a white noise, so the full rate has a say too.
    over = np.maximum(power(lacking) / usual[:, FAST], fine / usual[:, FINE] / 2)
    hiss = ~pop & (over > HISS) & (loud > power(lacking) / 2)
    hiss[hiss] = waveforms.is_hiss(lacking[hiss], grid.rate)
    asked = np.flatnonzero(pop | hiss | (loud > LONE * usual[:, FAST]))
    if not len(asked):
        return

    since = np.arange(size) - jump.at[:, None]
    shape = np.where(pop[:, None], (since == 0) | (since == 1), lacking)[asked]
    waves = windows[channels[asked], start[asked, None]]
    # The two cells of a jump are alike in filtered EEG, and a smooth wave's more so.
    worth = np.select([pop, hiss], [0.5, 1], 0.25)[asked, None]
    field, alone = np.ones(len(row), bool), np.zeros(len(row), bool)
    field[asked], alone[asked] = witnesses.hear(waves, shape, distance[asked], worth)
    if pop.any():  # a jump may be the edge of something longer that has a field
        field[asked] |= witnesses.hear(waves, lacking[asked], distance[asked], 0.25).field
    vouched = distance.min(axis=1) < EARSHOT
    pop &= jump.holds | alone
    if pop.any():
        pop[pop] = ~_in_a_train(stack, row[pop], (start + jump.at)[pop], jump.size[pop])

    noisy = (abs(away) <= 1) & (lacking**2 > np.maximum(loud / 2, usual[:, FAST])[:, None])
    first, last = start + noisy.argmax(axis=1), start + size - noisy[:, ::-1].argmax(axis=1)
    cells = np.c_[row, tick * grid.tick, (tick + 1) * grid.tick]
    sign = np.where(jump.size > 0, 1, -1)
    yield "pop", np.c_[row, start + jump.at, sign][pop & ~field & vouched]
    yield "hiss", np.c_[row, first - 4, last + 3][hiss & ~field & vouched]
    yield "sparse", cells[(pop | hiss) & ~field & ~vouched]
    yield "lone", cells[~(pop | hiss | field) & (loud > LONE * usual[:, FAST])]


def _in_a_train(stack: Stack, row: np.ndarray, at: np.ndarray, size: np.ndarray) -> np.ndarray:
    """Tell whether jumps have their like around them, as the edges of a rhythm do."""
    start, length = stack.around(at, 2, round(2 * TRAIN * stack.grid.rate))
    slopes = sliding_window_view(stack.slopes, length, axis=1)[row, start]
    alike = (slopes[:, :-1] + slopes[:, 1:]) / size[:, None] > 2 / 3
    return (alike[:, 1:] & ~alike[:, :-1]).sum(axis=1) > 2


def _tails(stack: Stack, pops: np.ndarray, dropouts: np.ndarray) -> np.ndarray:
    """Follow each pop until its channel is back among its neighbours."""
    (row, at, sign), tick = pops.T, stack.grid.tick
    before, width = max(1, tick // 4), max(1, tick // 2)
    cells = (at[:, None] + np.arange(-before, LONGEST * tick + width)).clip(0, stack.count - 1)
    nearest = stack.company(row, at, 1)[1]
    levels = stack.levels[np.r_[row[None], nearest][..., None], cells]
    levels = levels[..., before:] - levels[..., :before].mean(axis=2, keepdims=True)
    height = sign[:, None] * (levels[0] - middle(levels[1:]))
    smooth = sliding_window_view(height[:, 1:], width, axis=1).mean(axis=2)
    background = 2 * np.sqrt(stack.usual[row, SLOW, None])
    raised = smooth > np.maximum(0.15 * height[:, :3].max(axis=1, keepdims=True), background)
    length = 1 + raised.cumprod(axis=1).sum(axis=1)

    # The jump that ends a plateau or a dropout starts nothing.
    plateaus = np.c_[row, at + 1, at + length + tick]
    ends = np.zeros(len(row), bool)
    for way in (1, -1):
        earlier = np.r_[plateaus[sign != way], dropouts]
        ends |= (sign == way) & spans.to_mask(earlier, stack.levels.shape)[row, at]
    # What is left of a decay at that height is gone a third later.
    length = np.where(ends, 0, np.minimum(length * 4 // 3, LONGEST * tick))
    return np.c_[row, at - 2, at + length + 4]


def _swings(stack: Stack, row: np.ndarray, start: np.ndarray) -> np.ndarray:
    """Judge seconds by their levels, and by two seconds' worth of field and waveform."""
    grid = stack.grid
    start, size = stack.around(start, 2 * grid.frame, 2 * grid.frame)
    kept = power(stack.lacking(row, start, size)) > SWING * stack.usual[row, SLOW]
    if not kept.any():
        return spans.as_spans()
    row, (start, size) = row[kept], stack.around(start[kept], size, 4 * grid.frame)
    lacking, (channels, _, distance) = (
        stack.lacking(row, start, size),
        stack.company(row, start, size),
    )
    waves = centred(sliding_window_view(stack.levels, size, axis=1)[channels, start[:, None]])
    background = stack.usual[channels[:, 1 : 1 + witnesses.NEAR], SLOW]
    alone = witnesses.hear(waves, lacking, distance, 3 / grid.rate, background).alone
    kept = alone & waveforms.is_swing(lacking, grid.rate)
    if not kept.any():
        return spans.as_spans()

    row, start = row[kept], start[kept]
    wide, wider = stack.around(start, size, 2 * LONGEST * grid.tick)
    lacking = stack.lacking(row, wide, wider)
    away = abs(lacking - np.median(lacking, axis=1, keepdims=True))
    away = np.take_along_axis(away, (start - wide)[:, None] + np.arange(size), axis=1)
    far = ~(away < 0.3 * away.max(axis=1, keepdims=True))
    first, last = start + far.argmax(axis=1), start + size - far[:, ::-1].argmax(axis=1)
    return np.c_[row, first - grid.tick, last + grid.tick]


def _batches(chosen: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    rows, columns = np.nonzero(chosen)
    for at in range(0, len(rows), BATCH):
        yield rows[at : at + BATCH], columns[at : at + BATCH]
