"""The Python interface: each call runs the stages in this process."""

import itertools
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeAlias, get_args

import mne
import pyarrow as pa
from threadpoolctl import threadpool_limits
from tqdm import tqdm

from nasion.engine.job import Job, inspect
from nasion.engine.order import Outcome, Progress, plan_job, run, windows_summary
from nasion.engine.workers import LocalWorkers
from nasion.errors import InputError, suggest
from nasion.jobs.finish import finish
from nasion.jobs.prepare import prepare
from nasion.jobs.workspace import Scratch
from nasion.jobs.write import Instance, repaired, with_summary
from nasion.options import OPTIONS, Kind, Precision
from nasion.report.evidence import Evidence, gather

Source: TypeAlias = str | os.PathLike[str] | mne.io.BaseRaw | mne.BaseEpochs


@dataclass(frozen=True)
class Result:
    """A finished repair.

    Attributes
    ----------
    raw : mne.io.Raw or mne.Epochs
        The recording with its marked cells rebuilt. It is loaded if the input was. Otherwise it
        reads the input file as it goes, like any lazy Raw: call ``load_data`` to change it.
    summary : dict
        What was rebuilt, what was left, and how far to trust it.
    """

    raw: Instance
    summary: dict[str, Any]
    _evidence: Evidence = field(repr=False, compare=False)

    def report(self, path: str | os.PathLike[str]) -> Path:
        """Write one self-contained HTML page on the repair, and return its path.

        It shows the repair as it was made, whatever has been done to either recording since.

        Parameters
        ----------
        path : path
            Ends in ``.html``. A file of that name is replaced.
        """
        from nasion.report.document import write_report  # matplotlib is slow to import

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
    job = make_job("reconstruct", recording, precision, options)
    plan, found, summary = run_here(job)
    inst, summary = repaired(plan, job.recording, job.workspace, found, summary)
    evidence = gather(job.source, job.recording, job.workspace, summary, job.options)
    return Result(inst, summary.model_dump(mode="json"), evidence)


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
    return _windows(make_job("preprocess", recording, "auto", options))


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
    return _windows(make_job("embed", recording, precision, options))


def make_job(kind: Kind, source: Source, precision: Precision, options: dict[str, Any]) -> Job:
    if precision not in (known := get_args(Precision)):
        hint = suggest(str(precision), known)
        raise InputError(f"Unknown precision {precision!r}.{hint} Choose from {', '.join(known)}.")
    job = Job(kind, source, OPTIONS[kind].parse(options), Scratch(), precision)
    inspect(job)  # a bad recording is refused before any weights are fetched
    return job


def run_here(job: Job) -> Outcome:
    # Segments already run side by side, and BLAS's own threads would only fight them.
    with threadpool_limits(1, "blas"), _progress_bar() as progress:
        return run(job, LocalWorkers(), progress)


@contextmanager
def _progress_bar() -> Iterator[Progress]:
    """Shown on a terminal only."""
    with tqdm(unit="segment", disable=None, leave=False, delay=0.5, miniters=0) as bar:

        def show(stage: str, done: int, total: int) -> None:
            bar.total = total or None
            bar.set_description(stage, refresh=False)
            bar.update(done - bar.n)

        yield show


def _windows(job: Job) -> pa.RecordBatchReader:
    workers = LocalWorkers()
    plan, _ = plan_job(job, workers, lambda *_: None)

    def batches() -> Iterator[pa.RecordBatch]:
        for segment in plan.segments:
            epochs, _ = prepare(plan, segment)
            outputs = workers.infer(plan, epochs) if plan.model.checkpoint else []
            yield finish(plan, segment, epochs, None, outputs)

    first = next(rest := batches())
    schema = with_summary(first.schema, plan, windows_summary(plan))
    return pa.RecordBatchReader.from_batches(schema, itertools.chain([first], rest))
