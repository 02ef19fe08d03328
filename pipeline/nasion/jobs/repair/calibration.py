"""A repair's `calibration`: how it is learnt or found, and what the summary says of it."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from nasion.dsp import read_blocks
from nasion.errors import InputError
from nasion.jobs.kind import Crew, Header, Request
from nasion.jobs.survey import Survey, survey_recording
from nasion.options import Options
from nasion.recording import Inst, Recording, open_recording
from nasion.repair import CalibrationFit, is_calibration, learn_calibration, read_calibration

# A calibration's recording comes from the same amplifier, so it is read alike. Its marks differ.
READ_ALIKE = {"montage", "sfreq", "unit", "channel_delays", "detect"}


def calibrate_recording(recording: Recording, options: Options) -> CalibrationFit:
    """Learn from the channels that are neither marked nor broken."""
    survey = survey_recording(recording, recording, options)
    return learn_calibration(
        read_blocks(survey.signal, survey.blocks, survey.rejected),
        survey.scalp.spatial,
        list(recording.info.ch_names),
        survey.signal.bad_rows,
        recording.bad_rows,
    )


def with_calibration(header: Header, request: Request) -> Header:
    """Refuse all that a calibration's header can show, and count its channels against limits."""
    found, recording = _open(request), request.recording
    if isinstance(found, Recording):
        return header._replace(n_channels=max(header.n_channels, len(found.names)))
    if found:
        found.select(recording.names, recording.positions)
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
    spatial = survey.scalp.spatial.refit(
        read_blocks(survey.signal, survey.blocks, survey.rejected),
        cap.select(survey.sensors.names, survey.sensors.positions),
    )
    return replace(survey, scalp=survey.scalp._replace(spatial=spatial))


def open_calibration(
    source: str | os.PathLike[str] | Inst, options: Options, upload: Path | None = None
) -> CalibrationFit | Recording:
    """Read a calibration's file, or the header of a recording, for a job with `options`."""
    if isinstance(source, str | os.PathLike) and is_calibration(path := Path(source).expanduser()):
        return read_calibration(path)
    with _naming_the_option():
        return open_recording(source, _read_alike(options), upload)


def learn_from(found: CalibrationFit | Recording, options: Options) -> CalibrationFit:
    """Turn what `open_calibration` gave into what it teaches."""
    with _naming_the_option():
        return (
            found
            if isinstance(found, CalibrationFit)
            else calibrate_recording(found, _read_alike(options))
        )


@contextmanager
def _naming_the_option() -> Iterator[None]:
    """Or the fault would seem to lie in the recording that is being repaired."""
    try:
        yield
    except InputError as error:
        raise type(error)(f"calibration: {error}") from None


def _read_alike(options: Options) -> Options:
    return Options(**{name: getattr(options, name) for name in READ_ALIKE})


def _open(request: Request) -> CalibrationFit | Recording | None:
    if not (named := getattr(request.options, "calibration", None)):
        return None
    if isinstance(request.calibration, CalibrationFit):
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
