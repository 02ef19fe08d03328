"""`calibration=auto`: the nearest run of the same session in which a run's bad channels worked."""

from contextlib import suppress
from typing import Any

from threadpoolctl import threadpool_limits

from nasion.errors import InputError
from nasion.jobs import find_faults, load_calibration
from nasion.jobs.survey import survey_recording
from nasion.options import GivenCalibration, RepairOptions
from nasion.recording import listing, open_recording
from nasion.study import bids
from nasion.study.finding import Item

Remarks = dict[str, list[str]]  # further `notes` and `warnings` for a job's summary


def wants_auto(options: dict[str, Any]) -> bool:
    return isinstance(given := options.get("calibration"), str) and given == "auto"


def calibrated(item: Item, options: dict[str, Any]) -> tuple[dict[str, Any], Remarks]:
    """Return the options with `auto` resolved, and what the summary should say of the choice.

    Where no run has all the bad channels working, it is the nearest of those that have the most.
    """
    if not (item.run and wants_auto(options)):
        return options, {}
    left_out = ("calibration", "precision")
    parsed = RepairOptions.parse({name: x for name, x in options.items() if name not in left_out})
    with threadpool_limits(1, "blas"):
        recording = open_recording(item.open(), parsed)
        findings = find_faults(recording, parsed) if parsed.acting_kinds else None
        rows = survey_recording(recording, recording, parsed, findings).signal.bad_rows
        bad = listing(recording.names[row] for row in rows)
        best, most = None, 0
        for run in _nearest_first(item.run, item.session) if len(rows) else ():
            with suppress(InputError):  # a run that is damaged, too short or from another cap
                fit = load_calibration(run.read()[0], parsed)
                worked = fit.select(recording.names, recording.positions).known[list(rows)].sum()
                if worked > most:
                    best, most = GivenCalibration(fit, run.path.name), worked
            if most == len(rows):
                break
    if best:
        return options | {"calibration": best}, {"notes": [f"Calibrated on {best.type_name}."]}
    said = f"Not calibrated: {bad} worked in no other run of the session."
    return options | {"calibration": None}, {"warnings": [said] if len(rows) else []}


def _nearest_first(run: bids.Run, session: tuple[bids.Run, ...]) -> list[bids.Run]:
    """By the times in scans.tsv or else by name, where the same task comes first."""
    own, dates = session.index(run), [other.date for other in session]
    times = [date.timestamp() for date in dates if date]

    def distance(index: int) -> tuple[float, ...]:
        apart = abs(times[index] - times[own]) if len(times) == len(session) else 0
        other_task = session[index].entities.get("task") != run.entities.get("task")
        return apart, other_task, abs(index - own), index

    return [session[index] for index in sorted(range(len(session)), key=distance) if index != own]
