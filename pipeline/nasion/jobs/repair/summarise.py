"""From what the segments found and the self-check to a summary in plain words."""

from functools import partial

import numpy as np

from nasion import spans
from nasion.datasets import Found
from nasion.detection import suspect_warnings
from nasion.jobs.repair.extent import extent_warnings, list_left
from nasion.jobs.summarising import cells_by_row, survey_summary
from nasion.jobs.survey import Survey
from nasion.jobs.suspects import list_suspects
from nasion.models import Model
from nasion.options import RepairOptions
from nasion.recording import listing
from nasion.repair import add_expected_errors, describe_calibration
from nasion.summary import Check, Rebuilt, Summary
from nasion.wording import count

LITTLE_BETTER_THAN_A_GUESS = 0.8  # NMSE
CLEARLY_WORSE = 1.05  # times the spline's score; less is within the check's noise
TOO_QUIET = 0.5  # of a band's true power
_listed = partial(listing, most=8)


def summarise_repair(
    survey: Survey,
    options: RepairOptions,
    model: Model,
    found: Found,
    sums: np.ndarray,
    check: Check | None,
) -> Summary:
    whole = spans.throughout(spans.merge(found.rebuilt, found.left), survey.pieces)
    bad = spans.throughout(spans.merge(found.marked, found.left), survey.pieces)
    rebuilt = {
        row: Rebuilt(
            **dict(cells),
            whole=row in whole,
            added=row >= survey.scalp.n_recorded,
        )
        for row, cells in cells_by_row(survey, found.rebuilt).items()
    }
    add_expected_errors(rebuilt, found.rebuilt, bad, sums, options, model.name, check)
    summary = survey_summary(
        survey,
        model,
        _message(survey, options, model, list(rebuilt.values())),
        whole,
        rebuilt=list(rebuilt.values()),
        left=list_left(survey, found.left),
        left_epochs=(survey.unfilled[:, 0] // (survey.epoch_length or 1)).tolist(),
        suspects=list_suspects(survey, found.bursts, options),
        check=check,
    )
    summary.warnings += extent_warnings(survey, summary, found.marked, bad)
    summary.warnings += _warnings(survey, summary, found)
    summary.warnings += suspect_warnings(summary.suspects, options)
    summary.notes += _notes(survey, options, summary)
    describe_calibration(summary, survey.scalp.spatial)
    return summary


def _message(survey: Survey, options: RepairOptions, model: Model, rebuilt: list[Rebuilt]) -> str:
    if options.mode == "denoise":
        return f"Replaced {len(rebuilt)} channels with the reconstruction of {model.name}."
    if not rebuilt:
        nothing = "rebuilt" if len(survey.signal.spans) else "marked"
        return f"Nothing was {nothing}, so the recording is unchanged."
    whole = [channel.channel for channel in rebuilt if channel.whole]
    partly = [channel for channel in rebuilt if not channel.whole]
    parts = [_listed(whole)] if whole else []
    if partly:
        how_many = count(sum(channel.n_spans for channel in partly), "span")
        parts.append(f"{how_many} of {_listed(channel.channel for channel in partly)}")
    return f"Rebuilt {' and '.join(parts)} with {model.name}."


def _notes(survey: Survey, options: RepairOptions, summary: Summary) -> list[str]:
    notes, earlier = [], sorted(set(survey.signal.unmeasured[:, 0].tolist()))
    if earlier:
        channels = _listed(survey.sensors.names[row] for row in earlier)
        notes.append(f"{channels}: what an earlier repair made was not taken as measured.")
    if summary.rebuilt and options.fill == "draw":
        notes.append(
            "A draw has the right power, and two to three times the mean's error in its waveform. "
            "The expected errors are the mean's. Repeat with other seeds to see what a result "
            "owes to it."
        )
    quiet = {
        cells.channel: weakest
        for cells in summary.rebuilt
        for weakest in [min((band.expected_power for band in cells.bands.values()), default=1)]
        if weakest < TOO_QUIET
    }
    if quiet and options.fill != "draw":
        notes.append(
            f"{_listed(quiet)}: expect as little as {min(quiet.values()):.0%} of the true power in "
            "some bands. For spectra or connectivity use kriging with fill=draw: see docs/fill.md."
        )
    return notes


def _warnings(survey: Survey, summary: Summary, found: Found) -> list[str]:
    names, warnings = survey.sensors.names, []
    unasked = spans.subtract(found.marked, survey.signal.spans)
    if rows := sorted(set(unasked[:, 0].tolist()) - set(survey.signal.bad_rows)):
        channels = _listed(names[row] for row in rows)
        warnings.append(f"{channels}: samples that were not finite were rebuilt too.")
    if summary.rebuilt and not survey.scalp.spatial.has_signal_:
        warnings.append(
            "There is no signal to learn from: all is flat, rejected or rebuilt before. So the "
            "repair rests on positions alone, and its error is not known."
        )
    if still_bad := [channel.channel for channel in summary.rebuilt if channel.still_bad]:
        warnings.append(
            f"{_listed(still_bad)}: filled but still marked bad, since the expected error is "
            "above max_error."
        )
    if poor := [
        channel.channel
        for channel in summary.rebuilt
        if (channel.expected_nmse or 0) > LITTLE_BETTER_THAN_A_GUESS
    ]:
        warnings.append(f"{_listed(poor)}: expect the repair to be little better than a guess.")
    if summary.check:
        ours, spline = (summary.check.scores[name].nmse for name in (summary.model, "spline"))
        if ours > CLEARLY_WORSE * spline:
            warnings.append(
                f"On this recording {summary.model} did worse than the spline (NMSE {ours:.2g} "
                f"against {spline:.2g}). Try model=best."
            )
    return warnings
