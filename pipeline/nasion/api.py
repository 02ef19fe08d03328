"""The Python interface: each call runs the stages in this process."""

import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeAlias, cast, get_args

import mne
import pyarrow as pa
from threadpoolctl import threadpool_limits
from tqdm import tqdm

from nasion.engine import LocalWorkers, Progress, plan_only, run
from nasion.errors import InputError, suggest
from nasion.jobs import RESULT, Given, Product, Repair, Request, WindowsPlan, inspect
from nasion.options import OPTIONS, Kind, Precision
from nasion.recording import Inst, Writable, output_for, with_remarks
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
    request = Request(kind, Given(source), OPTIONS[kind].parse(options), precision=precision)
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
