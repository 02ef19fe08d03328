"""The error to expect of each rebuilt span, and the share of its power that the repair keeps.

The error is kriging's conditional variance, given the channels that are missing at that moment.
It is scaled by how well the remaining channels predict each other just then, and by what a short
span gains from its ends. It is worked out at *probes*, samples on a fixed grid, so that the sums
over a span's parts add up across segments. A long span has the error of its worst stretch: the one
in which the most useful neighbours are missing too.
"""

from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy.spatial.distance import cdist

from nasion import spans
from nasion.dsp import LEVEL, TINY, Bands, stft
from nasion.dsp.gaussian import condition, diagonal, weighted_power
from nasion.repair.band_marks import FADE_HZ
from nasion.repair.fills import Written
from nasion.repair.interpolators import INTERPOLATORS
from nasion.repair.spatial_fit import SpatialFit
from nasion.summary import BANDS, MOST_SPANS, Band, Check, Rebuilt

#: A moment's error over the usual one is a mix, in these shares, of 1, of the neighbours' residual
#: power in that band over their usual one, and of the mean of that ratio over all bands.
MOMENT_SHARES = (0.4, 0.3, 0.3)
#: A neighbour's weight in that ratio falls by a factor of e over this distance.
NEIGHBOUR_SCALE_M = 0.04
#: A span that is longer gains nothing more from its ends.
LONG_SPAN_SECONDS = 1.0
#: The error of a long span is that of its worst stretch of this length.
STRETCH_SECONDS = 2.0
#: A summary points to that stretch if its error is at least this multiple of the span's mean one.
NOTABLE_STRETCH_RATIO = 1.2
#: A rejected moment has this weight, so that it counts only in a span that has no other.
REJECTED_WEIGHT = 1e-9
#: The repair of a span is expected to keep at least this share of its power.
MIN_KEPT_SHARE = 0.05
#: A frame's level stands for the frequencies from this share of a bin's width up to a whole one.
LEVEL_LOWEST_BINS = 0.25
#: So many matrix entries are inverted at once, which bounds the memory.
MAX_BATCH_ENTRIES = 2**18

#: For each segment that has any: the row and first sample (n, 2) of some parts of spans, and the
#: `expected_errors` of those parts.
ErrorSums = list[tuple[np.ndarray, np.ndarray]]


def _sums_type(bands: Bands) -> np.dtype:
    """A part's row of sums: its probes and, over them, three powers in each band.

    Those are of the error, of the true signal and of the repair, in V², against the mean of the
    remaining channels. `usual` sums the scored error that the missing channels alone would give.
    `peak` is its highest mean over a stretch, which is centred `peak_at` samples into the part.
    """
    powers = [(name, float, len(bands.hertz)) for name in ("error", "power", "kept")]
    return np.dtype([*((name, float) for name in ("probes", "usual", "peak", "peak_at")), *powers])


def expected_errors(
    spatial: SpatialFit,
    written: Written,
    data: np.ndarray,
    missing: np.ndarray,
    origins: list[int],
    marked: np.ndarray,
    parts: np.ndarray,
) -> np.ndarray:
    """Return the sums of some spans, as a row of plain numbers for each part.

    Parameters
    ----------
    data : array, shape (n_channels, n_samples)
        Repaired volts. The spans count its samples.
    missing : array of bool, shape (n_channels, n_samples)
        Where a sample could not serve the repair.
    origins : list of int
        The sample at which each piece begins. The first may lie before the data.
    marked, parts : spans
        The marked spans with their full length, and the sorted parts of them to be summed.
    """
    bands = spatial.bands_
    pieces = pairwise([*origins, data.shape[1]])
    marked = np.concatenate([spans.clip(marked, *piece) for piece in pieces])
    span, times = _probes(marked, np.array(origins), bands.hop)
    rows, starts, stops = marked[span].T
    # Errors and powers are (n_probes, n_bands).
    error, blackout = _usual_errors(spatial, written, missing, rows, times)
    usual = error @ bands.scored
    n_probes = round(STRETCH_SECONDS * bands.sfreq / bands.hop)
    near_rejected = written.rejected + np.array([-bands.frame, bands.frame])
    peak = _over_stretches(usual, ~blackout & ~_within(near_rejected, times), span, n_probes)
    part = spans.holding(parts, rows, times)
    rows, lengths, times, part, error, blackout, usual, peak = (
        x[part >= 0] for x in (rows, stops - starts, times, part, error, blackout, usual, peak)
    )

    power, kept = np.zeros_like(error), np.zeros_like(error)
    trusted = spatial.trusted_[rows]
    untrusted_rows = np.cumsum(~spatial.trusted_)[rows[~trusted]] - 1
    power[~trusted] = spatial.modelled_power_.T[untrusted_rows]
    kept[~trusted] = power[~trusted] * (written.power / spatial.true_power_).T[untrusted_rows]
    if trusted.any():
        first = -origins[0]
        moments = _measure_moments(spatial, data, missing, first, rows[trusted], times[trusted])
        scored = np.ix_(trusted, bands.scored)
        error[scored] *= moments.error_ratio
        power[scored] = moments.power + moments.hidden[:, None] * error[scored]
    error = np.where(blackout[:, None], np.maximum(power, error), error)
    error *= _share_left_by_ends(_band_limits(bands).mean(axis=1), lengths / bands.sfreq)
    mean_power = np.maximum(power - error, MIN_KEPT_SHARE * power)[trusted]
    error[trusted], kept[trusted] = written.in_gaps(error[trusted], mean_power, spatial.scalable_)

    renewed = _within(written.renewed, times)
    if len(spatial.sensors.averaged) and not renewed.all():
        error[~renewed] += _power_of_average(spatial, data, -origins[0], times[~renewed])

    sums = np.zeros(len(parts), _sums_type(bands))
    added = {"probes": 1, "usual": usual, "error": error, "power": power, "kept": kept}
    weights = np.where(_within(near_rejected, times), REJECTED_WEIGHT, 1)
    for name, values in added.items():
        np.add.at(sums[name], part, (weights * np.transpose(values)).T)
    _keep_peaks(sums, part, peak, times - parts[part, 1])
    return sums.view(float).reshape(len(parts), -1)


def _within(stretches: np.ndarray, times: np.ndarray) -> np.ndarray:
    """Return which times lie in any of some stretches (n, 2)."""
    return spans.holding(spans.merge(spans.on_rows([0], stretches)), 0 * times, times) >= 0


def add_expected_errors(
    rebuilt: dict[int, Rebuilt],
    rebuilt_spans: np.ndarray,
    sums: ErrorSums,
    bands: Bands,
    model: str,
    check: Check | None,
) -> dict[int, float]:
    """Write into a summary's channels, by row, the errors of their spans and of the worst one.

    Return each channel's NMSE over all its spans together.

    The channels are those of the sorted `rebuilt_spans`. The `sums` are kriging's, and are scaled
    for another model by how it compared in the self-check. Where only a band was rebuilt, the error
    is that of the band, over the band's power.
    """
    own_error = model in INTERPOLATORS and INTERPOLATORS[model].predicts_own_error
    if not sums or not (own_error or check):
        return {}
    ours, krigings = (check.scores[model], check.scores["kriging"]) if check else (None, None)
    error_ratio = ours.nmse / krigings.nmse if ours and krigings else 1
    table, limits = _add_up(sums, rebuilt_spans, bands), _band_limits(bands)
    peak_ratio = (table["peak"] * table["probes"] / table["usual"].clip(TINY)).clip(1)
    overall, overall_errors = {}, table["error"].copy()
    table["error"] *= peak_ratio[:, None]

    rows, starts, stops = rebuilt_spans.T
    for row, channel in rebuilt.items():
        own = slice(*np.searchsorted(rows, [row, row + 1]))
        if not table["probes"][own].any():  # denoised, with no sample marked
            continue
        low, high = channel.hertz or (0, np.inf)
        low, high = low - FADE_HZ / 2, high + FADE_HZ / 2
        changed = _shares_within(limits, low, high)
        scored = changed if channel.hertz else bands.scored
        nmse = error_ratio * (table["error"][own] @ scored)
        nmse /= (table["power"][own] @ scored).clip(TINY)
        all_missed, all_true = ((x[own] @ scored).sum() for x in (overall_errors, table["power"]))
        overall[row] = error_ratio * all_missed / max(all_true, TINY)
        worst = own.start + nmse.argmax()
        probes, _, _, peak_at, error, power, kept = table[worst]
        channel.span_nmse = nmse[:MOST_SPANS].tolist()
        bounds = starts[worst], stops[worst]
        if peak_ratio[worst] >= NOTABLE_STRETCH_RATIO:
            around = starts[worst] + peak_at + np.array([-1, 1]) * STRETCH_SECONDS * bands.sfreq / 2
            bounds = around.clip(*bounds)
        channel.worst_span = int(bounds[0]), int(bounds[1])
        channel.expected_nmse = float(nmse.max())
        channel.expected_uv = float(1e6 * np.sqrt(error_ratio * (error @ changed) / probes))
        for name, (band_low, band_high) in BANDS.items():
            whole = bands.scored * _shares_within(limits, band_low, band_high)
            part = bands.scored * _shares_within(limits, max(low, band_low), min(high, band_high))
            if not part.any():
                continue
            missed, written, true = error @ part, kept @ part, max(power @ whole, TINY)
            if ours and krigings:
                missed *= ours.bands[name].nmse / krigings.bands[name].nmse
                written *= ours.bands[name].power / krigings.bands[name].power
            share = (written + power @ (whole - part)) / true
            channel.bands[name] = Band(expected_nmse=missed / true, expected_power=share)
    return overall


def _add_up(sums: ErrorSums, rebuilt_spans: np.ndarray, bands: Bands) -> np.ndarray:
    """Return each span's sums, over those parts that lie in it."""
    starts, rows = map(np.concatenate, zip(*sums, strict=True))
    span = spans.holding(rebuilt_spans, *starts.T)
    span, starts, rows = span[span >= 0], starts[span >= 0, 1], rows[span >= 0]
    totals = np.zeros((len(rebuilt_spans), rows.shape[1]))
    np.add.at(totals, span, rows)
    table, parts = (x.view(_sums_type(bands)).ravel() for x in (totals, rows))
    _keep_peaks(table, span, parts["peak"], starts + parts["peak_at"] - rebuilt_spans[span, 1])
    return table


def _keep_peaks(sums: np.ndarray, row: np.ndarray, peaks: np.ndarray, times: np.ndarray) -> None:
    """Give each row of `sums` the highest of its peaks, and the first time that is as high."""
    sums["peak"], sums["peak_at"] = 0, np.inf
    np.maximum.at(sums["peak"], row, peaks)
    highest = np.isclose(peaks, sums["peak"][row], atol=0)
    np.minimum.at(sums["peak_at"], row[highest], times[highest])


def _over_stretches(
    values: np.ndarray, counted: np.ndarray, span: np.ndarray, length: int
) -> np.ndarray:
    """Return the mean of the `counted` values among `length` probes of a span around each probe."""
    first, last = (np.searchsorted(span, span, side) for side in ("left", "right"))
    start = np.maximum(first, np.minimum(np.arange(len(span)) - length // 2, last - length))
    around = start[:, None] + np.arange(length)
    inside = (around < last[:, None]) & counted.take(around, mode="clip")
    return (values.take(around, mode="clip") * inside).sum(axis=1) / inside.sum(axis=1).clip(1)


def _probes(marked: np.ndarray, origins: np.ndarray, hop: int) -> tuple[np.ndarray, np.ndarray]:
    """Return each probe's span and time. Short spans that overlap share times, and so the work."""
    origin = origins[np.searchsorted(origins, marked[:, 1], "right") - 1]
    start, stop = marked[:, 1:].T - origin
    step = np.where(stop - start >= hop, hop, 2 ** np.log2(stop - start).astype(int))
    lowest = -(-start // step)
    counts = -(-stop // step) - lowest
    span = np.repeat(np.arange(len(marked)), counts)
    within = np.arange(counts.sum()) - (counts.cumsum() - counts)[span]
    return span, origin[span] + (lowest[span] + within) * step[span]


def _usual_errors(
    spatial: SpatialFit, written: Written, missing: np.ndarray, rows: np.ndarray, times: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the errors (n_probes, n_bands) of a usual moment, and which probes have no neighbour.

    The hidden trusted channels h have the error covariance E = inv(P_hh), scaled by the test on
    held-out frames. An untrusted channel with weights w on them adds w E wᵀ to its own error.
    """
    trusted, untrusted = np.flatnonzero(spatial.trusted_), np.flatnonzero(~spatial.trusted_)
    moments, moment = np.unique(times, return_inverse=True)
    hidden = np.ascontiguousarray(missing[:, moments][trusted].T)
    keys = hidden.view(f"V{len(trusted)}").ravel()  # each pattern as one value, to sort quickly
    _, firsts, pattern = np.unique(keys, return_index=True, return_inverse=True)
    hidden = hidden[firsts]
    sizes, n_bands = hidden.sum(axis=1), len(spatial.precision_)
    blackout = sizes == len(trusted)

    errors = np.zeros((len(hidden), len(missing), n_bands))
    errors[:, untrusted] = written.error_power.T
    errors[np.ix_(blackout, trusted)] = diagonal(spatial.covariance_).T
    for size in np.unique(sizes[(sizes > 0) & ~blackout]).tolist():
        alike = np.flatnonzero(sizes == size)
        entries = len(alike) * n_bands * size * (size + len(untrusted))
        for batch in np.array_split(alike, min(len(alike), 1 + entries // MAX_BATCH_ENTRIES)):
            _, channels = np.nonzero(hidden[batch])
            which = channels.reshape(-1, size)
            among = spatial.precision_.real[:, which[:, :, None], which[:, None]]
            covariance, tested = np.linalg.inv(among), spatial.variance_scale_[:, which]
            # The test hid one channel at a time, so a good score vouches for that share alone.
            tested_share = 1 / (diagonal(among) * diagonal(covariance))
            scale = np.sqrt(np.maximum(tested, tested ** np.sqrt(tested_share)))
            # Nor can a few frames show all that a large cluster does together.
            scale *= np.sqrt(1 + (size - 1) / spatial.n_clean_frames_[trusted[which]].clip(1))
            covariance *= scale[..., None] * scale[..., None, :]
            errors[batch[:, None], trusted[which]] = np.moveaxis(diagonal(covariance), 0, -1)
            weights = spatial.weights_.real[:, :, which].swapaxes(1, 2)
            passed_on = weighted_power(weights, covariance)
            errors[batch[:, None], untrusted] += np.moveaxis(passed_on, 0, -1)
    return errors[pattern[moment], rows], blackout[pattern[moment]]


class _Moments(NamedTuple):
    """For each probe of a trusted channel, what the frame around it shows."""

    error_ratio: np.ndarray  # (n_probes, n_scored_bands), its error over the usual one
    power: np.ndarray  # (n_probes, n_scored_bands), of the channel or, if `hidden`, of its mean
    hidden: np.ndarray  # bool (n_probes,)


def _measure_moments(
    spatial: SpatialFit,
    data: np.ndarray,
    missing: np.ndarray,
    first: int,
    rows: np.ndarray,
    times: np.ndarray,
) -> _Moments:
    """Where the remaining channels predict each other badly, they predict a marked one badly."""
    hop, scored, trusted = spatial.bands_.hop, spatial.bands_.scored, spatial.trusted_.nonzero()[0]
    centres, frame = np.unique((times + first + hop // 2) // hop, return_inverse=True)
    edges = spatial.bands_.edges[: scored.sum() + 1]
    waves = _spectra_around(data, trusted, centres, first, hop, edges[-1])
    hidden = missing[:, (centres * hop - first).clip(0, data.shape[1] - 1)][trusted]
    hidden &= ~hidden.all(axis=0)
    seen = 1.0 * ~hidden

    def band_power(spectra: np.ndarray) -> np.ndarray:
        return np.add.reduceat(stft.power(spectra), edges[:-1]).T

    # P x is each channel's residual, times P_ii. Its usual power is P_ii among those that are seen.
    precision = spatial.precision_[scored]
    usual = np.repeat(diagonal(precision).T[:, None], len(centres), axis=1)
    for group, frames in stft.groups(hidden):
        weights, _ = condition(precision, group)
        waves[:, frames[:, None], group] = stft.weigh(weights, waves[:, frames], edges)
        usual[:, frames] += (precision[:, group].conj() * weights).real.sum(axis=1).T[:, None]
    usual *= spatial.variance_scale_[scored].T[:, None]
    ratios = seen[..., None] * band_power(stft.weigh(precision, waves, edges)) / usual.clip(TINY)

    positions = spatial.sensors.positions[trusted]
    wanted, row = np.unique(np.searchsorted(trusted, rows), return_inverse=True)
    closeness = np.exp(-cdist(positions[wanted], positions) / NEIGHBOUR_SCALE_M)
    around = np.tensordot(closeness, ratios, 1)[row, frame] / (closeness @ seen)[row, frame, None]
    constant, in_band, in_all = MOMENT_SHARES
    error_ratio = constant + in_band * around + in_all * around.mean(axis=1, keepdims=True)
    if not spatial.among_.common:  # in a loop, a channel's residual is only the file's rounding
        error_ratio[:] = 1
    reference = np.vecdot(spatial.among_.reference_weights(~hidden).T, waves)
    power = band_power(waves[..., wanted] - reference[..., None])
    return _Moments(error_ratio, power[row, frame], hidden[wanted][row, frame])


def _power_of_average(
    spatial: SpatialFit, data: np.ndarray, first: int, times: np.ndarray
) -> np.ndarray:
    """Return the power (n_times, n_bands) of the artefact that an average reference has spread.

    The channels summed to zero with the fault, so what they sum to without it is that artefact.
    """
    hop, edges = spatial.bands_.hop, spatial.bands_.edges
    centres, frame = np.unique((times + first + hop // 2) // hop, return_inverse=True)
    average = data[list(spatial.sensors.averaged)].mean(axis=0, keepdims=True)
    waves = _spectra_around(np.nan_to_num(average), np.array([0]), centres, first, hop, edges[-1])
    return np.add.reduceat(stft.power(waves), edges[:-1])[:, frame, 0].T


def _spectra_around(
    data: np.ndarray, rows: np.ndarray, centres: np.ndarray, first: int, hop: int, n_bins: int
) -> np.ndarray:
    """Return the frames around some multiples of `hop`, scaled as `Spectra.waves` scales them."""
    halves = np.unique(centres[:, None] + [-2, -1, 0])  # of the frame, and of the one before it
    folded = ((halves[:, None] * hop + np.arange(hop)).ravel() - first) % (2 * data.shape[1])
    columns = np.minimum(folded, 2 * data.shape[1] - 1 - folded)
    spectra = stft.analyse(data.take(columns, axis=1)[rows], 2 * hop, tuple(range(n_bins)))
    at = np.searchsorted(halves, centres - 1)
    waves = 2 * spectra.take(at, axis=1)
    waves[LEVEL] = spectra[LEVEL, at] - spectra[LEVEL, at - 1]
    return waves


def _band_limits(bands: Bands) -> np.ndarray:
    """Return the frequencies (n_bands, 2) from and to which each band reaches, in Hz."""
    bin_hz = bands.sfreq / bands.frame
    limits = (np.c_[bands.edges[:-1], bands.edges[1:]] - 1 / 2) * bin_hz
    limits[LEVEL] = LEVEL_LOWEST_BINS * bin_hz, bin_hz
    return limits.clip(0, bands.sfreq / 2)


def _share_left_by_ends(hertz: np.ndarray, seconds: np.ndarray) -> np.ndarray:
    """Return the share (n_spans, n_bands) of an error that is left once a span meets its ends.

    A line between the ends follows a wave of which the span holds well under half a cycle. With c
    half cycles in the span the share is c² / (1 + c²), relative to that of a long span.
    """
    lengths = np.r_[seconds.clip(0, LONG_SPAN_SECONDS), LONG_SPAN_SECONDS]
    squared = (2 * lengths[:, None] * hertz) ** 2
    left = squared / (1 + squared)
    return left[:-1] / left[-1]


def _shares_within(limits: np.ndarray, low: float, high: float) -> np.ndarray:
    """Return the share (n_bands,) of each fitted band that lies between two frequencies."""
    starts, stops = limits.T
    return (np.minimum(stops, high) - np.maximum(starts, low)).clip(0) / (stops - starts)
