"""A job's summary: what it did, and the warnings and notes that go with that, in plain words."""

from functools import partial
from typing import Any

import numpy as np
from scipy.spatial.distance import cdist

from nasion import __version__, detection, spans
from nasion.datasets import RepairSpans
from nasion.dsp import Hertz, Sensors
from nasion.jobs.models import Model
from nasion.jobs.survey import Survey, channels_worth
from nasion.options import Options, RepairOptions
from nasion.recording import STRETCH_KINDS, Fault, listing
from nasion.repair import ErrorSums, add_expected_errors, describe_calibration
from nasion.summary import MOST_SPANS, ChannelSpans, Check, Left, Rebuilt, Stretch, Summary, Suspect
from nasion.wording import count, duration
from nasion.zuna.electrodes import ESTIMATED

#: Above this expected NMSE, a repair is called little better than a guess.
POOR_NMSE = 0.8
#: A model did worse than the spline above this ratio of their errors. Less is the check's noise,
#: and what scaling costs a waveform.
WORSE_THAN_SPLINE_RATIO = 1.15
#: Below this share of a band's true power, a note says that the repair is too weak for spectra.
LOW_POWER_SHARE = 0.5
#: Rebuilding more than this share of the cap gets a warning.
MANY_REBUILT_SHARE = 0.25
#: A bad electrode is cut off if more than `MAX_BAD_NEIGHBOURS` of its nearest `N_NEIGHBOURS` are
#: bad too, or the nearer half of them all are.
N_NEIGHBOURS = 6
MAX_BAD_NEIGHBOURS = 3

NO_NEIGHBOURS = "Every channel is marked there, so there are no neighbours to repair from."
NOT_IN_VOLTS = "The samples are far from any EEG's size in volts: check the unit."
TOO_LITTLE = "Too little of the epoch is left to repair from."
_listed = partial(listing, most=8)


def new_summary(model: Model, message: str, **fields: Any) -> Summary:
    ran = {"model": model.name, "precision": model.precision, "weights_sha256": model.sha256}
    return Summary.model_validate({"message": message, "version": __version__} | ran | fields)


def summarise_survey(
    survey: Survey,
    options: Options,
    model: Model,
    message: str,
    unmeasured_rows: list[int],
    found: RepairSpans | None = None,
    **fields: Any,
) -> Summary:
    """Return what every job on a recording says, its verdict too.

    `found` is what a repair's segments met. That includes bursts, where no search went before.
    """
    findings = survey.findings or detection.Detections(
        survey.spatial.suspects,
        found.bursts if found else {},
        survey.sensors,
        survey.pieces,
        survey.joint.untied.marked_in(survey.pieces),  # a bridge leaves the average as it was
    )
    faults, rows = findings.listed(options.acting_kinds), set(survey.output_rows)
    told = [x for x in faults if rows.intersection(x.rows) or (x.kind == "reference" and x.rows)]
    mended, unmended = _by_outcome(told, survey.faults, survey.unfilled)
    stretches = _with_rejected([one for one in faults if not one.rows], survey.faults)
    describe = partial(_as_suspect, survey.sensors, survey.epoch_length)
    summary = new_summary(
        model,
        message,
        epoch_length=survey.epoch_length,
        epoch_tmin=survey.epoch_tmin,
        passed=survey.passed,
        suspects=sorted(
            [*(describe(one, True) for one in mended), *(describe(one, False) for one in unmended)],
            key=lambda suspect: not suspect.whole,
        ),
        stretches=_list_stretches(survey, stretches),
        left_epochs=(survey.unfilled[:, 0] // (survey.epoch_length or 1)).tolist(),
        measured_channels=_count_measured(survey, unmeasured_rows),
        warnings=list(survey.warnings),
        notes=[*survey.notes, *([ESTIMATED] if model.refiner and survey.sensors.pairs else [])],
        **fields,
    )
    rejected, left = survey.to_reject, found.left if found else spans.as_spans()
    if survey.epoch_length and len(rejected):  # a part of an epoch is of no use
        epochs = spans.split(spans.on_rows([0], rejected), survey.epoch_length)[:, 1:2]
        rejected = epochs - epochs % survey.epoch_length + [0, survey.epoch_length]
    in_other_unit = survey.spatial.detector_.config != detection.DetectionConfig()
    after = detection.Aftermath(
        findings=findings,
        unmended=[one._replace(rows=sorted(rows.intersection(one.rows))) for one in unmended],
        stretches=stretches,
        rejected=rejected,
        rejected_before=survey.rejected_before,
        unfilled=np.r_[left[:, 1:], survey.unfilled],
        doubts=[*filter(None, [findings.unjudged, survey.doubt]), *[NOT_IN_VOLTS] * in_other_unit],
        n_channels=sum(row < survey.n_recorded for row in rows) or survey.n_recorded,
    )
    detection.judge(summary, after)
    return summary


def warnings_on_verdict(summary: Summary, options: Options) -> list[str]:
    """Warn of the suspects that were left, unless nothing would help, and of what is unusable."""
    warnings, is_unusable = [], summary.verdict == "unusable"
    if summary.usable and not (is_unusable and options.detect):
        warnings += detection.suspect_warnings(summary.suspects, options)
    if is_unusable:
        warnings.append(f"The recording is unusable. {summary.reasons[0]}")
    return warnings


def _by_outcome(
    faults: list[Fault], acted_on: list[Fault], unfilled: np.ndarray
) -> tuple[list[Fault], list[Fault]]:
    """Part the faults into what was mended and what was left. Unfilled epochs keep their bursts."""
    mended, unmended = [], []
    for one in faults:
        alike = (x.times for x in acted_on if (x.rows, x.kind) == (one.rows, one.kind))
        done = spans.merge_times(*alike)
        if not one.whole:
            done = spans.subtract_times(done, unfilled)
        left = spans.subtract_times(one.times, done)
        mended.append(one._replace(times=spans.subtract_times(one.times, left)))
        unmended.append(one._replace(times=left))
    return [x for x in mended if len(x.times)], [x for x in unmended if len(x.times)]


def _with_rejected(found: list[Fault], acted_on: list[Fault]) -> list[Fault]:
    """Add to the stretches that were found those that only a table of marks rejects."""
    for one in (one for one in acted_on if one.kind in STRETCH_KINDS):
        known = spans.merge_times(*(other.times for other in found))
        if len(fresh := spans.subtract_times(one.times, known)):
            found = [*found, one._replace(times=fresh)]
    return found


def _list_stretches(survey: Survey, stretches: list[Fault]) -> list[Stretch]:
    length, sfreq, listed = survey.epoch_length, survey.sensors.sfreq, []
    rejected = spans.on_rows([0], np.r_[survey.to_reject, survey.rejected_before])
    for one in stretches:
        for marked, part in ((True, spans.intersect), (False, spans.subtract)):
            times = part(spans.on_rows([0], one.times), rejected)
            listed += [
                Stretch(
                    start=start / sfreq,
                    stop=stop / sfreq,
                    epoch=start // length if length else None,
                    kind=one.kind,
                    reason=one.reason,
                    marked=marked,
                )
                for _, start, stop in (spans.split(times, length) if length else times).tolist()
            ]
    return sorted(listed, key=lambda stretch: stretch.start)


def _as_suspect(sensors: Sensors, epoch_length: int | None, fault: Fault, mended: bool) -> Suspect:
    (cells,) = describe_spans(sensors, epoch_length, spans.on_rows([0], fault.times)).values()
    return Suspect(
        **dict(cells, channel=fault.name),
        channels=[sensors.names[row] for row in fault.rows],
        kind=fault.kind,
        reason=fault.reason,
        repaired=mended,
        whole=fault.whole,
        hertz=fault.hertz,
    )


def describe_spans(
    sensors: Sensors, epoch_length: int | None, found: np.ndarray
) -> dict[int, ChannelSpans]:
    """Describe some spans as a summary does, for each row that has any."""

    def epochs_of(own: np.ndarray) -> list[int] | None:
        if epoch_length is None:
            return None
        return np.unique(spans.split(own, epoch_length)[:, 1] // epoch_length).tolist()

    merged = spans.merge(found)
    rows, firsts = np.unique(merged[:, 0], return_index=True)
    return {
        row: ChannelSpans(
            channel=sensors.names[row],
            seconds=np.diff(own[:, 1:]).sum() / sensors.sfreq,
            n_spans=len(own),
            spans=own[:MOST_SPANS, 1:].tolist(),
            epochs=epochs_of(own),
        )
        for row, own in zip(rows.tolist(), np.split(merged, firsts)[1:], strict=True)
    }


def _count_measured(survey: Survey, unmeasured_rows: list[int]) -> int:
    """What an earlier repair made is not measured. Channels that are tied measure less."""
    unmeasured = {*unmeasured_rows, *spans.throughout(survey.signal.unmeasured, survey.pieces)}
    measured = [row for row in survey.output_rows if row < survey.n_recorded]
    ties = [tie for tie in survey.joint.ties if unmeasured.issuperset(tie.rows)]
    kept = sum(1 if tie.keeps_mean else len(tie.rows) - 1 for tie in ties)
    return len(set(measured) - unmeasured) + kept


def _rank(survey: Survey, summary: Summary, found: RepairSpans) -> int:
    """The number of independent channels, which an average reference and each loop lower by one."""
    replaced = {one.channel for one in summary.rebuilt if one.replaced}
    rows = [row for row in survey.output_rows if survey.sensors.names[row] not in replaced]
    if pairs := survey.sensors.pairs:
        if max(survey.output_rows) >= survey.n_recorded:  # the added ones follow from all others
            sound = sorted(set(range(survey.n_recorded)) - set(survey.signal.bad_rows))
            sources = pairs.matrix[sound], pairs.matrix[survey.output_rows]
            return int(min(map(np.linalg.matrix_rank, sources)))
        return summary.measured_channels - len(pairs.pick(np.array(rows, int)).loops)
    averaged = set(survey.sensors.averaged)
    sums_to_zero = averaged and (len(found.renewed) or averaged.issubset(rows))
    return summary.measured_channels - bool(sums_to_zero and averaged.issubset(survey.output_rows))


def summarise_repair(
    survey: Survey,
    options: RepairOptions,
    model: Model,
    found: RepairSpans,
    error_sums: ErrorSums,
    check: Check | None,
) -> Summary:
    rebuilt = _list_rebuilt(survey, options, model, found, error_sums, check)
    summary = summarise_survey(
        survey,
        options,
        model,
        _message(survey, options, model, rebuilt, found),
        unmeasured_rows=_rows_throughout(survey, found.rebuilt, found),
        found=found,
        rebuilt=rebuilt,
        left=_list_left(survey, found.left),
        check=check,
        fill=model.fill(options),
    )
    if options.mode == "repair":
        summary.rank = _rank(survey, summary, found)
        if any(channel.replaced for channel in rebuilt):
            summary.message += f" The rank for ICA is {summary.rank}."
    summary.warnings += _warnings_on_extent(survey, options, summary, found)
    summary.warnings += _warnings_on_quality(survey, summary, found)
    summary.warnings += warnings_on_verdict(summary, options)
    summary.notes += _notes(survey, options, summary)
    describe_calibration(summary, survey.spatial)
    return summary


def rebuilt_by_band(survey: Survey, found: RepairSpans) -> dict[Hertz, np.ndarray]:
    """Return the spans that were rebuilt only in a band. No band reaches past half the rate."""
    bands: dict[Hertz, np.ndarray] = {}
    for (low, high), marked in sorted(survey.signal.bands.items()):
        hertz = float(low), float(min(high, survey.sensors.sfreq / 2))
        if len(mended := spans.intersect(marked, found.banded)):
            bands[hertz] = spans.merge(bands.get(hertz, spans.as_spans()), mended)
    return bands


def _rows_throughout(survey: Survey, changed: np.ndarray, found: RepairSpans) -> list[int]:
    """Return the rows that some spans cover at all frequencies, together with what was left."""
    replaced = spans.subtract(changed, found.banded)
    return spans.throughout(spans.merge(replaced, found.left), survey.pieces)


def _list_rebuilt(
    survey: Survey,
    options: RepairOptions,
    model: Model,
    found: RepairSpans,
    error_sums: ErrorSums,
    check: Check | None,
) -> list[Rebuilt]:
    """List each channel once for its spans of all frequencies, and once for each band."""
    replaced = spans.subtract(found.rebuilt, found.banded)
    listed: list[tuple[int, Rebuilt]] = []
    bad = _rows_throughout(survey, found.marked, found)
    for hertz, group in [(None, replaced), *rebuilt_by_band(survey, found).items()]:
        whole = spans.throughout(spans.merge(group, replaced, found.left), survey.pieces)
        by_row = {
            row: Rebuilt(
                **dict(described), whole=row in whole, added=row >= survey.n_recorded, hertz=hertz
            )
            for row, described in describe_spans(survey.sensors, survey.epoch_length, group).items()
        }
        bands = survey.spatial.bands_
        overall = add_expected_errors(by_row, group, error_sums, bands, model.name, check)
        for row, channel in by_row.items():  # a few poor seconds must not cost a whole channel
            channel.still_bad = row in bad and bool(overall.get(row, 0) > options.max_error)
        listed += by_row.items()
    return [channel for _, channel in sorted(listed, key=lambda item: item[0])]


def _message(
    survey: Survey, options: RepairOptions, model: Model, rebuilt: list[Rebuilt], found: RepairSpans
) -> str:
    if options.mode == "denoise":
        return f"Replaced {len(rebuilt)} channels with the reconstruction of {model.name}."
    also = " Renewed the average reference." if len(found.renewed) else ""
    if len(rejected := survey.to_reject):
        also += f" Rejected {duration(np.diff(rejected).sum() / survey.sensors.sfreq)}."
    if not rebuilt:
        if len(survey.signal.spans) or also:
            return f"Nothing was rebuilt.{also or ' The recording is unchanged.'}"
        if options.detect:
            return "Detection found nothing to repair, so the recording is unchanged."
        return "Nothing was marked and detect is off, so the recording is unchanged."
    whole = [channel.label for channel in rebuilt if channel.whole]
    partly = [channel for channel in rebuilt if not channel.whole]
    parts = [_listed(whole)] if whole else []
    if partly:
        how_many = count(sum(channel.n_spans for channel in partly), "span")
        parts.append(f"{how_many} of {_listed(channel.label for channel in partly)}")
    return f"Rebuilt {' and '.join(parts)} with {model.name}.{also}"


def _notes(survey: Survey, options: RepairOptions, summary: Summary) -> list[str]:
    notes, earlier = [], sorted(set(survey.signal.unmeasured[:, 0].tolist()))
    if earlier:
        channels = _listed(survey.sensors.names[row] for row in earlier)
        notes.append(f"{channels}: what an earlier repair made was not taken as measured.")
    if summary.rebuilt and summary.fill == "draw":
        notes.append(
            "A draw has the right power, and two to three times the mean's error in its waveform. "
            "Repeat with other seeds to see what a result owes to it."
        )
    elif summary.fill != "draw" and options.given_for_a_draw:
        why = "ZUNA's mean takes one pass" if summary.weights_sha256 else "Nothing was drawn"
        notes.append(
            f"{why}, so {listing(options.given_for_a_draw)} played no part. "
            "For a draw, set fill=draw."
        )
    quiet = {
        one.label: weakest
        for one in summary.rebuilt
        for weakest in [min((band.expected_power for band in one.bands.values()), default=1)]
        if weakest < LOW_POWER_SHARE
    }
    if quiet and summary.fill != "draw":
        notes.append(
            f"{_listed(quiet)}: expect as little as {min(quiet.values()):.0%} of the true power in "
            "some bands. For spectra or connectivity, use kriging with fill=draw."
        )
    return notes


def _warnings_on_quality(survey: Survey, summary: Summary, found: RepairSpans) -> list[str]:
    names, warnings = survey.sensors.names, []
    unasked = spans.subtract(found.marked, survey.signal.spans)
    if rows := sorted(set(unasked[:, 0].tolist()) - set(survey.signal.bad_rows)):
        channels = _listed(names[row] for row in rows)
        warnings.append(f"{channels}: samples that were not finite were rebuilt too.")
    if summary.rebuilt and not survey.spatial.has_signal_:
        warnings.append(
            "There is no signal to learn from: all is flat, rejected or rebuilt before. So the "
            "repair rests on positions alone, and its error is not known."
        )
    if still_bad := [channel.channel for channel in summary.rebuilt if channel.still_bad]:
        warnings.append(
            f"{_listed(still_bad)}: rebuilt but still marked bad, since the expected error is "
            "above max_error."
        )
    if poor := [
        channel.channel
        for channel in summary.rebuilt
        if channel.hertz is None and (channel.expected_nmse or 0) > POOR_NMSE
    ]:
        warnings.append(f"{_listed(poor)}: expect the repair to be little better than a guess.")
    if summary.check:
        ours, spline = (summary.check.scores[name].nmse for name in (summary.model, "spline"))
        if ours > WORSE_THAN_SPLINE_RATIO * spline:
            warnings.append(
                f"On this recording {summary.model} did worse than the spline (NMSE {ours:.2g} "
                f"against {spline:.2g}). Try model=best."
            )
    return warnings


def _list_left(survey: Survey, left: np.ndarray) -> list[Left]:
    blackouts = spans.subtract(left, spans.on_rows(np.unique(left[:, 0]), survey.unfilled))
    by_reason = {NO_NEIGHBOURS: blackouts, TOO_LITTLE: spans.subtract(left, blackouts)}
    return [
        Left(**dict(one), reason=reason)
        for reason, part in by_reason.items()
        for one in describe_spans(survey.sensors, survey.epoch_length, part).values()
    ]


def _warnings_on_extent(
    survey: Survey, options: RepairOptions, summary: Summary, found: RepairSpans
) -> list[str]:
    """Warn of how much was rebuilt, and of what came back as recorded."""
    warnings, size, marked = [], survey.n_recorded, found.marked
    bad = spans.throughout(spans.merge(marked, found.left), survey.pieces)
    worth = channels_worth(marked[marked[:, 0] < size], survey.pieces)
    if (rebuilt := max(worth, sum(row < size for row in bad))) > MANY_REBUILT_SHARE * size:
        warnings.append(
            f"{rebuilt} of {size} channels were rebuilt, over a quarter of the cap: they add no "
            "information of their own. Check the marks, or set max_rebuilt to refuse such a job."
        )
    if clustered := _clustered(survey.sensors.positions[:size], [x for x in bad if x < size]):
        warnings.append(
            f"{_listed(survey.sensors.names[row] for row in clustered)} lie side by side, and "
            "have no good electrode nearby: their repair holds little of what lies beneath."
        )
    if blackouts := [one.seconds for one in summary.left if one.reason == NO_NEIGHBOURS]:
        warnings.append(
            f"{max(blackouts):.3g} s in which every channel is marked came back as recorded: "
            "there were no neighbours to repair from."
        )
    if epochs := summary.left_epochs:
        warnings.append(
            f"{count(len(epochs), 'epoch')} came back as recorded, being rejected or with too "
            f"little left to repair from: {_listed(map(str, epochs))}. Drop those in left_epochs."
        )
    if len(survey.to_reject) and not (options.annotate or survey.epoch_length):
        warnings.append(
            "With annotate=false the rejected stretches get no annotation, so MNE will keep them. "
            "The summary's stretches has their times."
        )
    return warnings


def _clustered(positions: np.ndarray, bad: list[int]) -> list[int]:
    """Return the bad rows that are cut off from good ones, with their bad neighbours."""
    rings = cdist(positions[bad], positions).argsort(axis=1)[:, : 1 + N_NEIGHBOURS]  # itself first
    is_bad = np.isin(rings, bad)
    nearest_are_bad = is_bad[:, : 1 + N_NEIGHBOURS // 2].all(axis=1)
    cut_off = nearest_are_bad | (is_bad.sum(axis=1) > 1 + MAX_BAD_NEIGHBOURS)
    return np.unique(rings[cut_off][is_bad[cut_off]]).tolist()
