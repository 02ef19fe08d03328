"""The jobs: each is one plain function of a `Request` and an `Executor`.

`inspect` refuses a bad request at once, and `run` calls the function for its kind. `make_request`
and `run_here` do both in this process. Start reading with `reconstruct.py`.
"""

import os
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar, get_args

from threadpoolctl import threadpool_limits
from tqdm import tqdm

from nasion import limits
from nasion.datasets.building import BatchWindows, describe_recording, require_windows
from nasion.errors import InputError, suggest
from nasion.executors import RESULT, Executor, ThreadExecutor
from nasion.jobs.calibration import calibrate_recording, inspect_calibration, load_calibration
from nasion.jobs.detect import Detected, detect
from nasion.jobs.models import BEST, Catalog
from nasion.jobs.reconstruct import reconstruct
from nasion.jobs.repaired import CHANGES, Repair, StoredCells, reopen_repair
from nasion.jobs.request import Given, Request, Uploaded
from nasion.jobs.search import find_faults, marked_signal
from nasion.jobs.survey import require_few_marks
from nasion.jobs.windows import Windows, embed, preprocess
from nasion.options import OPTIONS, GivenCalibration, Kind, Precision, WindowOptions
from nasion.recording import Inst

R = TypeVar("R")

JOBS: dict[Kind, Callable[[Request, Executor], Repair | Detected | Windows]] = {
    "reconstruct": reconstruct,
    "detect": detect,
    "preprocess": preprocess,
    "embed": embed,
}


def run(request: Request, executor: Executor) -> Repair | Detected | Windows:
    """Run a job, or resume it from what its workspace holds."""
    return JOBS[request.kind](request, executor)


class Inspection(NamedTuple):
    """What is known of a request's recording before any sample is read."""

    info: dict[str, Any]  # zuna-rs's FifInfo
    warnings: list[str]
    n_channels: int  # of the recording, or of its calibration's recording if that has more


def inspect(request: Request) -> Inspection:
    """Open the request's source, and refuse all that its header can show. Fetches no weights."""
    options = request.options
    request.catalog.check(request.kind, options)
    limits.require_steps(getattr(options, "steps", None) or 0)
    refiner = request.catalog.refiner_at_hand(options.model)
    if request.kind == "embed" and request.is_batch:
        batch = BatchWindows(request.source.path, refiner, options)
        limits.require_channels(batch.n_channels)
        limits.require_duration(batch.info["duration_s"])
        return Inspection(batch.info, batch.warnings, batch.n_channels)

    recording = request.recording
    recording.require_few_spans()
    require_few_marks(recording, marked_signal(recording, recording, options), options.max_rebuilt)
    n_channels = len(recording.names)
    if refiner and isinstance(options, WindowOptions):
        require_windows(recording, refiner, options)
    elif refiner:
        refiner.require_fit(n_channels, recording.pieces, recording.sfreq)
    if getattr(options, "calibration", None):
        n_channels = max(n_channels, inspect_calibration(request))
    info = describe_recording(recording)
    return Inspection(info, list(recording.warnings), n_channels)


def make_request(
    kind: Kind, source: str | os.PathLike[str] | Inst, precision: Precision, options: dict[str, Any]
) -> Request:
    """Return the request for a job in this process, or refuse it before any weights are fetched."""
    if precision not in (known := get_args(Precision)):
        hint = suggest(str(precision), known)
        raise InputError(f"Unknown precision {precision!r}.{hint} Choose from {', '.join(known)}.")
    if isinstance(given := options.get("calibration"), Inst):
        options = options | {"calibration": GivenCalibration(given, type(given).__name__)}
    request = Request(kind, Given(source), OPTIONS[kind].parse(options), precision=precision)
    inspect(request)
    return request


def run_here(job: Callable[[Request, Executor], R], request: Request) -> R:
    """Run a job, such as `reconstruct`, in this process. A terminal shows its progress."""
    with (
        threadpool_limits(1, "blas"),  # segments run side by side, and BLAS's threads would compete
        tqdm(unit="segment", disable=None, leave=False, delay=0.5, miniters=0) as bar,
    ):

        def show(stage: str, done: int, total: int) -> None:
            bar.total = total or None
            bar.set_description(stage, refresh=False)
            bar.update(done - bar.n)

        result = job(request, ThreadExecutor(show))
    request.workspace.keep_only(RESULT, CHANGES)
    return result
