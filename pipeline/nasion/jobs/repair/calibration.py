"""A repair's `calibration`: how it is learnt or found, and what the summary says of it."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np

from nasion.detection import screen
from nasion.dsp import read_blocks
from nasion.errors import InputError
from nasion.jobs.kind import Crew, Header, Request
from nasion.jobs.survey import Survey, survey_recording
from nasion.models import Cap, Kriging, is_calibration, learn_cap, read_cap
from nasion.options import Options
from nasion.recording import Inst, Recording, listing, open_recording
from nasion.summary import Calibrated, Summary

# A calibration's recording comes from the same amplifier, so it is read alike. Its marks differ.
READ_ALIKE = {"montage", "sfreq", "unit", "channel_delays", "detect"}
DOUBTFUL_WEIGHT = 0.5
SHORTEST, SHORT = 5, 20  # seconds of clean signal: refused, and warned of


def calibrate_recording(recording: Recording, options: Options) -> Cap:
    """Learn from the channels that are neither marked nor broken."""
    survey = survey_recording(recording, recording, options)
    sensors, known = survey.sensors, survey.scalp.kriging.trusted
    cap = learn_cap(
        screen(
            read_blocks(survey.signal, survey.blocks, survey.rejected), sensors, survey.suspects
        ).spectra,
        sensors,
        known,
        survey.scalp.kriging.offsets,
        list(recording.info.ch_names),
        [sensors.names[row] for row in survey.signal.bad_rows],
    )
    if cap.seconds < SHORTEST:
        raise InputError(
            f"There are {cap.seconds:.2g} s of clean signal, and a calibration needs {SHORTEST}. "
            "Give a longer recording: a minute is enough."
        )
    warnings = [
        f"In the calibration, {sensors.names[one.row]} looks {one.kind}, so it was left out."
        for one in survey.suspects
        if not known[one.row] and one.row not in recording.bad_rows
    ]
    if cap.seconds < SHORT:
        warnings.append(f"The calibration has only {cap.seconds:.0f} s: a minute would do better.")
    return replace(cap, warnings=warnings)


def with_calibration(header: Header, request: Request) -> Header:
    """Refuse all that a calibration's header can show, and count its channels against limits."""
    found, recording = _open(request), request.recording
    if isinstance(found, Recording):
        return header._replace(n_channels=max(header.n_channels, len(found.names)))
    if found:
        found.following(recording.names, recording.positions)
    return header


def calibrated(survey: Survey, request: Request, crew: Crew) -> Survey:
    """Blend the job's calibration into kriging, if it has one."""
    if not getattr(request.options, "calibration", None):
        return survey
    return crew.call("plan", _calibrated, survey, request)


def _calibrated(survey: Survey, request: Request) -> Survey:
    found = _open(request)
    assert found
    cap = learn_from(found, request.options)
    kriging = survey.scalp.kriging.refit(
        read_blocks(survey.signal, survey.blocks, survey.rejected),
        cap.following(survey.sensors.names, survey.sensors.positions),
    )
    return replace(survey, scalp=survey.scalp._replace(kriging=kriging))


def open_calibration(
    source: str | os.PathLike[str] | Inst, options: Options, upload: Path | None = None
) -> Cap | Recording:
    """Read a calibration's file, or the header of a recording, for a job with `options`."""
    if isinstance(source, str | os.PathLike) and is_calibration(path := Path(source).expanduser()):
        return read_cap(path)
    with _naming_the_option():
        return open_recording(source, _read_alike(options), upload)


def learn_from(found: Cap | Recording, options: Options) -> Cap:
    """Turn what `open_calibration` gave into what it teaches."""
    with _naming_the_option():
        return found if isinstance(found, Cap) else calibrate_recording(found, _read_alike(options))


@contextmanager
def _naming_the_option() -> Iterator[None]:
    """Or the fault would seem to lie in the recording that is being repaired."""
    try:
        yield
    except InputError as error:
        raise type(error)(f"calibration: {error}") from None


def _read_alike(options: Options) -> Options:
    return Options(**{name: getattr(options, name) for name in READ_ALIKE})


def _open(request: Request) -> Cap | Recording | None:
    if not (named := getattr(request.options, "calibration", None)):
        return None
    if isinstance(request.calibration, Cap):
        return request.calibration
    upload = request.source.locate().upload
    source = _find(named, upload) if request.calibration is None else request.calibration
    return open_calibration(source, request.options, upload)


def _find(name: str, upload: Path | None) -> Path:
    if upload is None:
        return Path(name).expanduser()
    for path in upload.iterdir():  # so only a bare name can name a file of an upload
        if path.name == name and not path.is_symlink():
            return path
    raise InputError(f"calibration: there is no file {name!r:.200} with the recording. Send it.")


def describe_calibration(summary: Summary, kriging: Kriging) -> None:
    """Add to a repair's summary what its calibration did, if it has one."""
    if (cap := kriging.cap) is None:
        return
    known = set(np.array(cap.names)[cap.known])
    kriged = [one.channel for one in summary.rebuilt if one.whole and one.channel not in known]
    summary.calibration = Calibrated(
        weight=kriging.cap_weight, seconds=cap.seconds, channels=len(known), kriged=kriged
    )
    summary.warnings += cap.warnings
    if summary.model != "kriging":
        summary.notes.append(f"{summary.model} did best, and makes no use of the calibration.")
    elif kriging.cap_weight < DOUBTFUL_WEIGHT:
        summary.warnings.append(
            f"The calibration fits the good channels poorly, so it got a weight of only "
            f"{kriging.cap_weight:.2f}. Is it of another head, day or filter?"
        )
    else:
        summary.notes.append(
            f"A calibration of {cap.seconds:.0f} s on {len(known)} channels got a weight of "
            f"{kriging.cap_weight:.2f}."
        )
    if kriged:
        summary.notes.append(
            f"{listing(kriged)}: not working in the calibration, so rebuilt from positions alone."
        )
