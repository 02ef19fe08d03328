"""The self-check: hide good samples that are like the marked ones, and score their repair.

`plan_trials` chooses what to hide, a job repairs the trials' segments as it does any others, and
`score_trials` compares the results with what was recorded.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import scipy
from scipy import fft
from scipy.spatial.distance import cdist

from nasion import spans
from nasion.dsp import (
    MAX_SCORED_HZ,
    SEGMENT_STEP_SECONDS,
    Block,
    Piece,
    Segment,
    Signal,
    read_blocks,
    sample_at,
)
from nasion.repair.spatial_fit import SpatialFit
from nasion.summary import BANDS, BandScore, Check, Score

#: The most segments, of 5 s each, in all trials together. A summary counts them as `windows`.
CHECK_WINDOWS = 12
#: Fewer do where only whole channels are marked, whose score varies with the channel far more than
#: with time, and fewer still from so many whole channels on.
WHOLE_CHANNEL_SEGMENTS, MANY_CHANNEL_SEGMENTS, MANY_CHANNELS = 6, 3, 4
#: The frequencies that are scored together, before each named band is.
CHECK_BAND_HZ = (0.5, MAX_SCORED_HZ)
#: A channel that is marked for this share of the time is treated as marked throughout.
WHOLE_CHANNEL_SHARE = 0.9
#: The trials hide at most this share of a channel's good time, or else one span of it.
MAX_HIDDEN_SHARE = 0.5
#: A trial's fit sees at least this much of the sample. More changes a score little.
REFIT_SECONDS = 50
#: A segment with this multiple of the median peak-to-peak range would outweigh all the others.
GLITCH_RANGE_RATIO = 10
#: Segments count as equally clean down to this share of good samples, relative to each other.
EQUALLY_CLEAN_SHARE = 0.99
#: There is one trial for each of these mirrors: left to right, front to back, and both. A mirror
#: image keeps the shape of a cluster of bad channels, and is seldom its neighbour.
MIRRORS = np.array([[-1, 1, 1], [1, -1, 1], [-1, -1, 1]])
#: A channel counts as this much further from a mirror image for each trial that has hidden it.
REUSE_PENALTY_M = 0.05
#: The natural logarithm of a score is kept within this bound, for channels that are silent.
MAX_LOG_SCORE = 30

#: The repaired spans of one segment: the row, the first sample on its own clock, and the volts.
RepairedSpans = Iterable[tuple[int, int, np.ndarray]]


class Trial(NamedTuple):
    signal: Signal  # with the hidden samples marked
    spatial: SpatialFit  # fitted without them
    segments: list[Segment]
    hidden: np.ndarray  # aligned spans


def plan_trials(
    signal: Signal,
    spatial: SpatialFit,
    blocks: list[Block],
    rejected: np.ndarray,
    pieces: list[Piece],
    marks: np.ndarray,
    n_segments: int = CHECK_WINDOWS,
) -> list[Trial]:
    """Plan up to three trials, with at most `n_segments` segments in all.

    Good channels near their mirror images stand in for the channels that are marked throughout.
    The other `marks` are copied, as long and on the same channels, into clean segments. With no
    marks, one channel is hidden. `blocks` less `rejected` are the sample of the fit.
    """
    sfreq, n_channels = spatial.sensors.sfreq, len(spatial.trusted_)
    rows, starts, stops = marks.T
    lengths = np.bincount(rows, stops - starts, n_channels)
    nearly_whole = np.flatnonzero(lengths >= WHOLE_CHANNEL_SHARE * np.diff(pieces).sum())
    whole = sorted({*signal.bad_rows, *nearly_whole.tolist()})
    partial = marks[~np.isin(rows, whole)]
    if not len(partial):
        many = len(whole) >= MANY_CHANNELS
        n_segments = min(n_segments, MANY_CHANNEL_SEGMENTS if many else WHOLE_CHANNEL_SEGMENTS)
    segments = _cleanest_segments(signal, spatial, blocks, rejected, n_segments)
    copied, marked_with = _copy_marks(partial, segments, pieces)
    suspects = [suspect.row for suspect in spatial.suspects]
    good = np.setdiff1d(np.flatnonzero(spatial.trusted_), whole + suspects)
    to_match = whole if whole or len(partial) else good[:1].tolist()

    # What an earlier repair made is a sum of the channels to be hidden, and would give them away.
    measured = signal.marking([], spans.shift(signal.unmeasured, -signal.delays))
    if len(partial):  # or the fit would have learnt from the very samples that it is to predict
        seconds = sum(block.stop - block.start for block in blocks) / sfreq
        fewer = blocks[:: max(1, int(seconds / REFIT_SECONDS))]
        hiding = measured.marking([], spans.merge(*copied))
        spatial = spatial.refit(read_blocks(hiding, fewer, rejected))

    trials, uses = [], np.zeros(n_channels)
    for number, mirror in enumerate(MIRRORS[: len(segments)]):
        own = slice(number, None, len(MIRRORS))
        stand_ins = _stand_ins(spatial, to_match, good, mirror, uses)
        uses[stand_ins] += 1
        bounds = [(segment.start, segment.stop) for segment in segments[own]]
        hidden = spans.merge(spans.on_rows(stand_ins, bounds), *copied[own])
        marked = measured.marking(stand_ins, spans.merge(hidden, *marked_with[own]))
        trials.append(Trial(marked, spatial.without(stand_ins), segments[own], hidden))
    return trials


def _cleanest_segments(
    signal: Signal, spatial: SpatialFit, blocks: list[Block], rejected: np.ndarray, count: int
) -> list[Segment]:
    """Return segments from across the sample, with the most good samples and no glitch."""
    sfreq = spatial.sensors.sfreq
    n_good: dict[Segment, int] = defaultdict(int)
    ranges: dict[Segment, float] = defaultdict(float)
    for block, data in zip(blocks, read_blocks(signal, blocks, rejected), strict=True):
        origin, _ = extent = signal.extent(block.piece)
        step = int((block.start - origin) / sfreq / SEGMENT_STEP_SECONDS)
        while (start := sample_at(extent, step * SEGMENT_STEP_SECONDS, sfreq)) < block.stop:
            step += 1
            stop = sample_at(extent, step * SEGMENT_STEP_SECONDS, sfreq)
            segment = Segment(block.piece, extent, start, stop)
            inside = data[:, max(0, start - block.start) : max(0, stop - block.start)]
            n_good[segment] += int(np.isfinite(inside).sum())
            highest = np.fmax.reduce(inside, axis=1, initial=-np.inf)
            lowest = np.fmin.reduce(inside, axis=1, initial=np.inf)
            ranges[segment] = (highest - lowest)[spatial.trusted_].max(initial=ranges[segment])
    limit = GLITCH_RANGE_RATIO * np.median([size for size in ranges.values() if size > 0] or 0)
    n_good = {segment: n for segment, n in n_good.items() if ranges[segment] <= limit}
    count = min(count, len(n_good))
    least = EQUALLY_CLEAN_SHARE * sorted(n_good.values())[-count]
    clean = [segment for segment, n in n_good.items() if n >= least]
    return [clean[int((index + 1 / 2) * len(clean) / count)] for index in range(count)]


def _stand_ins(
    spatial: SpatialFit, rows: list[int], good: np.ndarray, mirror: np.ndarray, uses: np.ndarray
) -> list[int]:
    """Match each of `rows` to a good channel near its mirror image. Half of those stay visible."""
    sensors, pairs = spatial.sensors, spatial.sensors.pairs

    def match(
        places: np.ndarray, lost: np.ndarray, able: np.ndarray, used: np.ndarray
    ) -> np.ndarray:
        distance = cdist((places[lost] - sensors.origin) * mirror, places[able] - sensors.origin)
        costs = distance + REUSE_PENALTY_M * used[able]
        matched, chosen = scipy.optimize.linear_sum_assignment(costs)
        return able[chosen[np.argsort(distance[matched, chosen], kind="stable")]]

    every = np.arange(len(uses))
    if pairs is None or not (lost := pairs.lost(np.isin(every, rows)) & ~pairs.is_reference).any():
        return match(sensors.positions, np.array(rows, int), good, uses)[: len(good) // 2].tolist()
    # One channel of a loop follows from the others, so an electrode stands in for an electrode.
    able = np.flatnonzero(pairs.lost(np.isin(every, good)) & ~pairs.is_reference)
    hidden: set[int] = set()
    for one in match(pairs.positions, np.flatnonzero(lost), able, uses @ abs(pairs.matrix)):
        more = hidden.union(pairs.channels_of(one).tolist())
        hidden = more if len(more) <= len(good) // 2 else hidden
    return sorted(hidden)


def _copy_marks(
    marks: np.ndarray, segments: list[Segment], pieces: list[Piece]
) -> tuple[list[np.ndarray], list[np.ndarray]]:
    """Return for each segment the spans to score, and those to mark so that these are like `marks`.

    The marks are taken at even quantiles of length, each on all channels that are marked with it.
    A copy is centred in its segment. A mark that covers its piece has no ends to meet, so nor has
    its copy. No channel loses over half of its good time, or a fit would no longer know it.
    """
    if not len(marks):
        return [marks] * len(segments), [marks] * len(segments)
    rows, starts, stops = marks.T
    good = np.diff(pieces).sum() - np.bincount(rows, stops - starts)
    lost, scored, marked = np.zeros(len(good)), [], []
    by_length = np.argsort(stops - starts)
    for number, segment in enumerate(segments):
        _, start, stop = marks[by_length[int((number + 1 / 2) / len(segments) * len(marks))]]
        middle = (start + stop) // 2
        together = spans.clip(marks, middle, middle + 1)[:, 0]
        first, last = pieces[np.searchsorted(np.array(pieces)[:, 0], middle, "right") - 1]
        covers_piece = start <= first and stop >= last
        spare = 0 if covers_piece else max(0, segment.stop - segment.start - (stop - start))
        bounds = segment.start + spare // 2, segment.stop - (spare + 1) // 2
        # Where a channel is marked already, a copy hides nothing.
        copy = spans.subtract(spans.on_rows(together, [bounds]), marks)
        more = lost + np.bincount(copy[:, 0], copy[:, 2] - copy[:, 1], len(good))
        if lost[together].any() and (more > MAX_HIDDEN_SHARE * good)[together].any():
            together, more = together[:0], lost
        lost = more
        scored.append(spans.on_rows(together, [bounds]))
        marked.append(spans.on_rows(together, [segment.extent if covers_piece else bounds]))
    return scored, marked


def score_trials(
    signal: Signal,
    spatial: SpatialFit,
    trials: Sequence[Trial],
    models: Sequence[str],
    repaired: Sequence[Sequence[Sequence[RepairedSpans]]],
) -> Check | None:
    """Compare `repaired[trial][model][segment]` with what was recorded, if anything was hidden.

    A hidden channel's NMSE is its squared error over its true power, against the mean of the
    channels left visible. A model's score is the geometric mean over the hidden channels.
    """
    # By trial and hidden channel, as `_sums_of_squares` returns them.
    squares: dict[tuple[int, int], np.ndarray] = defaultdict(lambda: np.zeros(1))
    n_hidden: dict[tuple[int, int], int] = defaultdict(int)
    for number, trial in enumerate(trials):
        for segment, *by_model in zip(trial.segments, *repaired[number], strict=True):
            truth = signal.read(segment.piece, segment.start, segment.stop)
            hidden = spans.to_mask(spans.shift(trial.hidden, -segment.start), truth.shape)
            known = np.isfinite(truth).all(axis=1)
            if not len(rows := np.flatnonzero(hidden.any(axis=1) & known)):
                continue
            visible = known & spatial.trusted_ & ~hidden.any(axis=1)
            reference = truth.mean(axis=0, where=(visible if visible.any() else known)[:, None])
            reference *= spatial.among_.common
            truth, hidden = truth[rows], hidden[rows]
            # A sample that a model leaves alone scores as a guess of the channel's mean.
            guess = np.where(hidden, truth.mean(axis=1, keepdims=True), truth)
            estimates = np.repeat(guess[None], len(models), axis=0)
            for estimate, repaired_spans in zip(estimates, by_model, strict=True):
                for row, first, samples in repaired_spans:
                    start = first - signal.delays[row] - segment.start
                    estimate[rows == row, start : start + len(samples)] = samples
            for index, row in enumerate(rows.tolist()):
                errors, true = estimates[:, index] - truth[index], truth[index] - reference
                more = _sums_of_squares(errors, true, hidden[index], spatial.sensors.sfreq)
                squares[number, row] = squares[number, row] + more
                n_hidden[number, row] += hidden[index].sum()
    if not squares:
        return None

    logs = np.log(np.array(list(squares.values())) + np.finfo(float).tiny).mean(axis=0)
    log_errors, log_powers, log_truth = np.split(logs, [len(models), 2 * len(models)])
    log_scores = np.array([log_errors, log_powers]) - log_truth
    nmses, powers = np.exp(log_scores.clip(-MAX_LOG_SCORE, MAX_LOG_SCORE))
    microvolts = 1e6 * np.exp((log_errors - np.log(list(n_hidden.values())).mean()) / 2)
    scores = {}
    for name, (nmse, *band_nmses), (_, *band_powers), (uv, *_) in zip(
        models, nmses, powers, microvolts, strict=True
    ):
        bands = dict(zip(BANDS, map(BandScore, band_nmses, band_powers), strict=True))
        scores[name] = Score(nmse=nmse, uv=uv, bands=bands)
    return Check(
        windows=sum(len(trial.segments) for trial in trials),
        channels=[spatial.sensors.names[row] for row in sorted({row for _, row in squares})],
        scores=scores,
    )


def _sums_of_squares(
    errors: np.ndarray, truth: np.ndarray, hidden: np.ndarray, sfreq: float
) -> np.ndarray:
    """Band-pass one channel by its cosine transform, and sum the squares of the hidden samples.

    `errors` are (n_models, n_samples). The result has a row for each model's error, then for each
    model's signal, and last for the truth. Its columns are `CHECK_BAND_HZ` and the named bands.
    """
    signals, length = np.vstack([errors, truth]), len(truth)
    ramp = np.arange(length) - (length - 1) / 2
    signals -= np.outer(signals @ ramp / max(ramp @ ramp, 1), ramp)
    missed, true = np.split(fft.dct(signals, norm="ortho"), [len(errors)])
    waves = np.vstack([missed, missed + true, true])
    low, high = np.array([CHECK_BAND_HZ, *BANDS.values()]).T[..., None]
    frequencies = np.arange(length) * sfreq / (2 * length)
    passed = (frequencies >= low) & (frequencies <= high)
    if hidden.all():  # the transform keeps sums of squares
        return np.square(waves) @ passed.T
    return np.square(fft.idct(waves[:, None] * passed, norm="ortho")[..., hidden]).sum(axis=2)
