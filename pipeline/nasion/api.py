"""The Python interface: each call runs the stages in this process."""

import os
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import compress
from pathlib import Path
from typing import Any, TypeAlias, cast, get_args

import mne
import pyarrow as pa
from threadpoolctl import threadpool_limits
from tqdm import tqdm

from nasion.engine import LocalWorkers, Progress, plan_only, run
from nasion.errors import InputError, suggest
from nasion.jobs import (
    RESULT,
    Given,
    Product,
    Repair,
    Request,
    WindowsPlan,
    calibrate_recording,
    inspect,
    learn_from,
    open_calibration,
)
from nasion.live import Live, require_live_model
from nasion.models import Cap, read_cap, write_cap
from nasion.options import OPTIONS, CalibrateOptions, Kind, Options, Precision
from nasion.recording import Inst, Writable, open_recording, output_for, with_remarks
from nasion.report import Evidence, gather, write_report

Source: TypeAlias = str | os.PathLike[str] | mne.io.BaseRaw | mne.BaseEpochs


@dataclass(frozen=True)
class Result:
    """A finished repair.

    Attributes
    ----------
    raw : mne.io.Raw or mne.Epochs
        The recording with its marked cells rebuilt. It is loaded if the input was. Otherwise it
        reads the input file as it goes, like any lazy Raw: call ``load_data`` to change it.
        It raises an InputError once that file has changed.
    summary : dict
        What was rebuilt, what was left, and how far to trust it.
    """

    raw: Inst
    summary: dict[str, Any]
    _evidence: Evidence = field(repr=False, compare=False)
    _writable: Writable = field(repr=False, compare=False)

    def save(self, path: str | os.PathLike[str], overwrite: bool = False) -> Path:
        """Write the repair as it was made, whatever has been done to `raw` since.

        If the input was a path and this is its format, the output is a copy of that file in which
        only the rebuilt samples differ. Any other format is a conversion. `summary` then says,
        among its notes, what this format lost.

        Parameters
        ----------
        path : path
            Its extension gives the format. All files are written, or none.
        overwrite : bool
            Whether to replace an earlier output. An input is never replaced.

        Returns
        -------
        path : Path
        """
        path = self._writable.save(Path(path), overwrite=overwrite)[0]
        self.summary.update(with_remarks(self.summary, path))
        for warning in output_for(self.summary, path).get("warnings", ()):
            warnings.warn(warning, RuntimeWarning, stacklevel=2)
        return path

    def report(self, path: str | os.PathLike[str]) -> Path:
        """Write one self-contained HTML page on the repair, and return its path.

        It shows the repair as it was made, whatever has been done to either recording since.

        Parameters
        ----------
        path : path
            Ends in ``.html``. A file of that name is replaced.
        """
        return write_report(self._evidence, path)


@dataclass(frozen=True, eq=False, repr=False)
class Calibration:
    """How each electrode on one head relates to the others. `calibrate` makes one."""

    _cap: Cap

    def __repr__(self) -> str:
        return f"<Calibration | {len(self.channels)} channels, {self.seconds:.0f} s>"

    @property
    def channels(self) -> list[str]:
        """The EEG channels that worked, and so were learnt."""
        return list(compress(self._cap.names, self._cap.known))

    @property
    def seconds(self) -> float:
        """How much clean signal it was learnt from."""
        return self._cap.seconds

    @property
    def warnings(self) -> list[str]:
        """What was wrong with its recording, such as a channel that was broken already."""
        return list(self._cap.warnings)

    def live(
        self,
        bad_channels: Sequence[str] | None = None,
        *,
        detect: bool = False,
        ch_names: Sequence[str] | None = None,
        sfreq: float | None = None,
        model: str = "kriging",
    ) -> Live:
        """Start the repair of a stream, whose chunks then go to `Live.push`.

        Parameters
        ----------
        bad_channels : list of str
            The channels to rebuild. Default: those that were marked in the calibration.
        detect : bool
            Also take over a channel that goes flat, saturates or turns to noise, until it recovers.
        ch_names : list of str
            The rows of a chunk. Default: all channels of the calibration's recording, in order.
        sfreq : float
            The stream's rate in Hz. Default: the calibration's.
        model : {"kriging"}
            No other can keep up with a stream.
        """
        require_live_model(model)
        return Live(self._cap, ch_names, sfreq, bad_channels, detect)

    def save(self, path: str | os.PathLike[str], overwrite: bool = False) -> Path:
        """Write the calibration, whole or not at all, and return its path.

        Parameters
        ----------
        path : path
            By custom it ends in ``.calibration``.
        overwrite : bool
            Whether to replace a file of that name. An earlier calibration is replaced in any case.
        """
        return write_cap(self._cap, Path(path).expanduser(), overwrite)


def calibrate(recording: Source, **options: Any) -> Calibration:
    """Learn each electrode's relation to the others, from a run in which they worked.

    Parameters
    ----------
    recording : path, mne.io.Raw or mne.Epochs
        Not modified. A minute is enough. What is marked, or plainly broken, is left out.
    **options
        Those that read and mark a recording, such as ``montage``, ``bad_channels`` and ``detect``.

    Returns
    -------
    calibration : Calibration
        For `reconstruct`'s ``calibration``, or to repair a stream with `Calibration.live`.
    """
    parsed = CalibrateOptions.parse(options)
    with threadpool_limits(1, "blas"):
        return Calibration(calibrate_recording(open_recording(recording, parsed), parsed))


def read_calibration(path: str | os.PathLike[str]) -> Calibration:
    """Read what `Calibration.save` wrote.

    Raises
    ------
    InputError
        If the file is missing, damaged, or of a later format.
    """
    return Calibration(read_cap(Path(path).expanduser()))


def as_calibration(given: Source | Calibration, options: Options) -> Calibration:
    """Read or learn the `calibration` of a job with `options`."""
    if isinstance(given, Calibration):
        return given
    found = open_calibration(given, options)
    return Calibration(learn_from(found, options))


def reconstruct(recording: Source, *, precision: Precision = "auto", **options: Any) -> Result:
    """Rebuild the marked channels and spans of a recording.

    Parameters
    ----------
    recording : path, mne.io.Raw or mne.Epochs
        Not modified. Its ``info["bads"]``, and its BAD annotations that name channels, are marks.
    precision : {"auto", "float32", "bfloat16", "int8"}
        Arithmetic of ZUNA's large products.
    **options
        ``model``, ``bad_channels``, ``bad_spans``, ``detect`` and the others in docs/options.md.
        ``calibration`` may be a `Calibration`, its file or a recording.

    Returns
    -------
    result : Result

    Raises
    ------
    InputError
        If the recording or an option is refused.
    """
    repair = cast(Repair, run_here(make_request("reconstruct", recording, precision, options)))
    evidence = gather(repair.request, repair.summary)
    summary = repair.summary.model_dump(mode="json")
    return Result(repair.writable.own_copy(), summary, evidence, repair.writable)


def preprocess(recording: Source, **options: Any) -> pa.RecordBatchReader:
    """Turn a recording into ZUNA's input, one row per window. Needs no weights.

    Parameters
    ----------
    recording : path, mne.io.Raw or mne.Epochs
        Not modified.
    **options
        ``model`` (``"zuna1.1"`` or ``"zuna1"``) chooses the recipe. See also ``stride``, ``tail``
        and the marks in docs/options.md.

    Returns
    -------
    epochs : pyarrow.RecordBatchReader
        Batches are computed as they are read, so leave the recording alone until then.
    """
    return _windows(make_request("preprocess", recording, "auto", options))


def embed(
    recording: Source, *, precision: Precision = "auto", **options: Any
) -> pa.RecordBatchReader:
    """Run ZUNA's encoder over a recording, one row per window.

    Parameters
    ----------
    recording : path, mne.io.Raw or mne.Epochs
        Not modified. A path that ends in ``.safetensors`` is a batch of zuna-rs.
    precision : {"auto", "float32", "bfloat16", "int8"}
        Arithmetic of ZUNA's large products.
    **options
        Those of `preprocess`, and ``pool`` and ``latents``.

    Returns
    -------
    latents : pyarrow.RecordBatchReader
        Batches are computed as they are read, so leave the recording alone until then.
    """
    return _windows(make_request("embed", recording, precision, options))


def make_request(
    kind: Kind, source: Source, precision: Precision, options: dict[str, Any]
) -> Request:
    if precision not in (known := get_args(Precision)):
        hint = suggest(str(precision), known)
        raise InputError(f"Unknown precision {precision!r}.{hint} Choose from {', '.join(known)}.")
    if isinstance(held := options.get("calibration"), Calibration | Inst):
        options = options | {"calibration": f"<{type(held).__name__}>"}
    request = Request(kind, Given(source), OPTIONS[kind].parse(options), precision=precision)
    if isinstance(held, Calibration | Inst):
        request.calibration = held._cap if isinstance(held, Calibration) else held
    inspect(request)  # a bad recording is refused before any weights are fetched
    return request


def run_here(request: Request) -> Product:
    # Segments already run side by side, and BLAS's own threads would only fight them.
    with threadpool_limits(1, "blas"), _progress_bar() as progress:
        outcome = run(request, LocalWorkers(), progress)
    request.workspace.keep_only(RESULT)
    return outcome.write(request)


@contextmanager
def _progress_bar() -> Iterator[Progress]:
    """Shown on a terminal only."""
    with tqdm(unit="segment", disable=None, leave=False, delay=0.5, miniters=0) as bar:

        def show(stage: str, done: int, total: int) -> None:
            bar.total = total or None
            bar.set_description(stage, refresh=False)
            bar.update(done - bar.n)

        yield show


def _windows(request: Request) -> pa.RecordBatchReader:
    workers = LocalWorkers()
    plan = cast(WindowsPlan, plan_only(request, workers))
    numbers = range(len(plan.work.segments))
    return plan.assemble(workers.compute(plan.work, number) for number in numbers).reader
