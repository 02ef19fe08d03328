"""The option `calibration`: find what it names, and learn from that if it is a recording."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from nasion.errors import InputError
from nasion.jobs.request import Request
from nasion.jobs.search import find_faults
from nasion.jobs.survey import Survey, survey_recording
from nasion.options import GivenCalibration, Options
from nasion.recording import Inst, Recording, open_recording
from nasion.repair import CalibrationFit, is_calibration, learn_calibration, read_calibration

#: A calibration's recording comes from the same amplifier, so these options apply to it too.
#: Its marks differ, so the others do not.
SHARED_OPTIONS = ("montage", "sfreq", "unit", "channel_delays", "detect")

CalibrationSource = str | os.PathLike[str] | Inst | CalibrationFit


def calibrate_recording(recording: Recording, options: Options) -> CalibrationFit:
    """Learn from the channels that are neither marked nor broken."""
    findings = find_faults(recording, options) if options.acting_kinds else None
    survey = survey_recording(recording, recording, options, findings)
    return learn_calibration(
        survey.read_sample(),
        survey.spatial,
        list(recording.info.ch_names),
        survey.signal.bad_rows,
        recording.bad_rows,
    )


def load_calibration(
    source: CalibrationSource, options: Options, upload: Path | None = None
) -> CalibrationFit:
    """Read or learn the calibration of a job with `options`."""
    opened = _open(source, options, upload)
    if isinstance(opened, CalibrationFit):
        return opened
    with _naming_the_option():
        return calibrate_recording(opened, _shared(options))


def apply_calibration(survey: Survey, request: Request) -> Survey:
    """Fit the spatial covariances again, blended with those of the request's calibration."""
    calibration = load_calibration(_named_by(request), request.options, request.source.upload())
    sensors = survey.sensors
    selected = calibration.select(sensors.names, sensors.positions, sensors.pairs)
    return replace(survey, spatial=survey.spatial.refit(survey.read_sample(), selected))


def inspect_calibration(request: Request) -> int:
    """Refuse all that a calibration's header can show. Return how many channels are to be read."""
    opened = _open(_named_by(request), request.options, request.source.upload())
    if isinstance(opened, Recording):
        return len(opened.names)
    opened.select(request.recording.names, request.recording.positions)
    return 0


def _named_by(request: Request) -> CalibrationSource:
    given = getattr(request.options, "calibration", "")
    if isinstance(given, GivenCalibration):
        return given.source
    if (upload := request.source.upload()) is None:
        return Path(given).expanduser()
    for path in upload.iterdir():  # so that only a bare name can name a file of an upload
        if path.name == given and not path.is_symlink():
            return path
    raise InputError(f"calibration: there is no file {given!r:.200} with the recording. Send it.")


def _open(
    source: CalibrationSource, options: Options, upload: Path | None
) -> CalibrationFit | Recording:
    """Read a calibration's file, or only the header of a recording."""
    if isinstance(source, CalibrationFit):
        return source
    if isinstance(source, str | os.PathLike) and is_calibration(path := Path(source).expanduser()):
        return read_calibration(path)
    with _naming_the_option():
        return open_recording(source, _shared(options), upload)


def _shared(options: Options) -> Options:
    return Options(**{name: getattr(options, name) for name in SHARED_OPTIONS})


@contextmanager
def _naming_the_option() -> Iterator[None]:
    """Without this, the fault would seem to lie in the recording that is being repaired."""
    try:
        yield
    except InputError as error:
        raise type(error)(f"calibration: {error}") from None
