"""The error to expect of each rebuilt span, and of each channel: that of its worst span."""

import numpy as np

from nasion import spans
from nasion.datasets import Found, figures_in
from nasion.dsp import TINY, Signal
from nasion.jobs.workspace import RESULT, Workspace
from nasion.models import RANGES, FilledSegment, Kriging, Model, Sums, expect
from nasion.options import RepairOptions
from nasion.summary import BANDS, MOST_SPANS, Band, Check, Rebuilt

ALL, SCORED = RANGES.index("all"), RANGES.index("scored")


def expect_of_segment(
    kriging: Kriging, signal: Signal, filled: FilledSegment, parts: np.ndarray
) -> np.ndarray:
    """Return a row of sums for each of a segment's rebuilt spans, to be stored with it."""
    marked = spans.shift(signal.recorded(filled.segment.piece, filled.marked), -filled.first)
    unusable = spans.shift(spans.merge(filled.marked, *filled.bursts.values()), -filled.first)
    missing = spans.to_mask(unusable, filled.data.shape)
    first, parts = filled.first - filled.segment.extent[0], spans.shift(parts, -filled.first)
    return np.hstack(expect(kriging, filled.data, missing, first, marked, parts))


def sum_by_span(workspace: Workspace, count: int, found: Found) -> Sums:
    """Add up what the segments stored, for each span of `found.rebuilt`."""
    sums = np.zeros((len(found.rebuilt), len(Sums._fields) * len(RANGES)))
    for number in range(count):
        cells, figures = figures_in(workspace.load(RESULT, number))
        if figures.size:
            np.add.at(sums, spans.holding(found.rebuilt, *cells.T), figures)
    return Sums(*np.split(sums, len(Sums._fields), axis=1))


def add_expected_errors(
    rebuilt: dict[int, Rebuilt],
    cells: np.ndarray,
    bad_rows: list[int],
    sums: Sums,
    options: RepairOptions,
    model: Model,
    check: Check | None,
) -> None:
    """Kriging predicts each span's error. The check says how another model compares with it."""
    error, power, kept = sums.error.copy(), sums.power.clip(TINY), sums.kept.copy()
    if not model.predicts_own_error:
        if check is None:
            return
        ours, krigings = check.scores[model.name], check.scores["kriging"]
        error[:, [ALL, SCORED]] *= ours.nmse / krigings.nmse
        for name, band in ours.bands.items():
            error[:, RANGES.index(name)] *= band.nmse / krigings.bands[name].nmse
            kept[:, RANGES.index(name)] *= band.power / krigings.bands[name].power
    nmse, share = error / power, kept / power
    bounds = np.searchsorted(cells[:, 0], np.add.outer([0, 1], list(rebuilt))).T
    for (row, channel), (start, stop) in zip(rebuilt.items(), bounds, strict=True):
        if not sums.probes[start:stop].any():  # denoised, with no cell marked
            continue
        worst = start + nmse[start:stop, SCORED].argmax()
        channel.span_nmse = nmse[start : min(stop, start + MOST_SPANS), SCORED].tolist()
        channel.worst_span = int(cells[worst, 1]), int(cells[worst, 2])
        channel.expected_nmse = float(nmse[worst, SCORED])
        channel.expected_uv = float(1e6 * np.sqrt(error[worst, ALL] / sums.probes[worst, ALL]))
        channel.still_bad = row in bad_rows and channel.expected_nmse > options.max_error
        if options.fill == "draw":  # it adds to a span and never takes away, but scales a channel
            share[worst] = 1 if channel.whole else share[worst].clip(1)
        channel.bands = {
            name: Band(expected_nmse=nmse[worst, column], expected_power=share[worst, column])
            for column, name in enumerate(RANGES)
            if name in BANDS and sums.probes[worst, column]
        }
