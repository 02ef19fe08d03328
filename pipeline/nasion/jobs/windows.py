"""The jobs `preprocess` and `embed`: a table of ZUNA's input, or of its encoder's output."""

import json
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from nasion.datasets import latent_batch, write_draft
from nasion.datasets.building import BatchWindows, RecordingWindows
from nasion.dsp import harmonics, mains_shares
from nasion.executors import RESULT, Executor, Pending, Work
from nasion.jobs import resume
from nasion.jobs.models import Model
from nasion.jobs.request import Request
from nasion.jobs.summarise import new_summary, summarise_survey, warnings_on_verdict
from nasion.jobs.survey import Survey, fit_refiner, take_survey
from nasion.options import EmbedOptions, WindowOptions
from nasion.recording import listing
from nasion.summary import Summary
from nasion.wording import count, without_model_path
from nasion.zuna.inference import Inference, require_finite
from nasion.zuna.recipes import SFREQ
from nasion.zuna.refiner import Refiner

#: More descriptions of annotations are not listed: a file opens quickly only with small metadata.
MAX_DESCRIPTIONS = 1000
#: `notch=auto` removes mains that is a larger share of a channel's power, within ZUNA's band.
MAX_MAINS_SHARE, ZUNA_HERTZ = 0.1, (0.5, SFREQ / 2)


@dataclass(frozen=True, eq=False)
class Windows:
    """What `preprocess` and `embed` return: a table with one row for each window."""

    batches: Iterable[pa.RecordBatch]
    summary: Summary
    options: dict[str, Any]  # as an output may show them
    descriptions: list[str]  # of the recording's annotations

    def read(self) -> pa.RecordBatchReader:
        """Return the batches, with what the whole job knows added to their schema."""
        batches, listed = iter(self.batches), len(self.descriptions) <= MAX_DESCRIPTIONS
        first = next(batches)
        facts = {
            b"summary": json.dumps(without_model_path(self.summary.model_dump(mode="json"))),
            b"options": json.dumps(without_model_path(self.options)),
            b"descriptions": json.dumps(self.descriptions if listed else None),
        }
        schema = first.schema.with_metadata(first.schema.metadata | facts)
        return pa.RecordBatchReader.from_batches(schema, chain([first], batches))

    def file_name(self, stem: str) -> str:
        """Return what it is called as an Arrow file."""
        return f"{stem}_{'latents' if 'latents' in self.options else 'epochs'}.arrow"

    def save(self, path: Path) -> list[Path]:
        """Write in the format of the path's extension, and return the one file."""
        write_draft(self.read(), path)
        return [path]


def preprocess(request: Request, executor: Executor) -> Windows:
    """Cut a recording into the network's input."""
    [model], _ = resume.begin(request, executor)
    source, summary = _cut_recording(request, model, executor)
    [batches] = executor.map(request.workspace, Work(RESULT, source.rows, source.segments))
    executor.announce("write")
    return Windows(batches, summary, source.options, source.descriptions)


def embed(request: Request, executor: Executor) -> Windows:
    """Run the network's encoder over a recording, or over a batch of zuna-rs."""
    [model], _ = resume.begin(request, executor)
    assert model.network  # the catalog gives this job no other model
    cut = _open_batch if request.is_batch else _cut_recording
    source, summary = cut(request, model, executor)
    encode = partial(_encode, source.rows, model.name, EmbedOptions.model_validate(request.options))
    work = Work(RESULT, encode, source.segments, Inference(model.network))
    [batches] = executor.map(request.workspace, work)
    executor.announce("write")
    return Windows(batches, summary, source.options, source.descriptions)


def _cut_recording(
    request: Request, model: Model, executor: Executor
) -> tuple[RecordingWindows, Summary]:
    assert model.refiner  # the catalog gives these jobs no other model
    survey = take_survey(request, executor)
    lines = executor.call("plan", _lines_to_remove, request, survey)
    refiner = fit_refiner(replace(model.refiner, lines=lines), survey, request, executor)
    source = executor.call("plan", _windows_of, request, survey, refiner)
    resume.record_decisions(request.workspace, survey.digest + "".join(f" {x:g}" for x in lines))
    assert refiner.electrodes
    summary = summarise_survey(
        survey,
        request.options,
        model,
        f"Made {count(source.count, 'window')} of {len(refiner.electrodes.names)} channels.",
        unmeasured_rows=survey.unmeasured_rows,
        windows=source.count,
    )
    summary.warnings += warnings_on_verdict(summary, request.options)
    if lines:
        summary.notes.append(f"Mains hum was removed at {listing(f'{x:g}' for x in lines)} Hz.")
        summary.warnings = [said for said in summary.warnings if "mains hum" not in said]
    if rows := sorted(set(survey.signal.unmeasured[:, 0].tolist())):
        names = listing(survey.sensors.names[row] for row in rows)
        said = f"What an earlier repair made of {names} is dropped, like any marked sample."
        (summary.warnings if len(rows) >= survey.n_recorded else summary.notes).append(said)
    return source, summary


def _lines_to_remove(request: Request, survey: Survey) -> tuple[float, ...]:
    notch, sfreq = WindowOptions.model_validate(request.options).notch, survey.sensors.sfreq
    if notch == "auto":
        shares = mains_shares(survey.read_sample(), sfreq, ZUNA_HERTZ)
        mains = [hertz for hertz, share in shares.items() if share > MAX_MAINS_SHARE]
    else:
        mains = [] if notch == "none" else [int(notch)]
    return tuple(sorted(x for hertz in mains for x in harmonics(hertz, min(sfreq, SFREQ) / 2)))


def _windows_of(request: Request, survey: Survey, refiner: Refiner) -> RecordingWindows:
    options = WindowOptions.model_validate(request.options)
    repairer = survey.repairer("kriging")
    return RecordingWindows(request.recording, repairer, refiner, options, survey.rejected)


def _open_batch(request: Request, model: Model, executor: Executor) -> tuple[BatchWindows, Summary]:
    source = executor.call(
        "plan", BatchWindows, request.source.path, model.refiner, request.options
    )
    summary = new_summary(
        model,
        f"Embedded {count(source.count, 'window')} of a zuna-rs batch.",
        measured_channels=source.measured_channels,
        windows=source.count,
        warnings=source.warnings,
        notes=["A batch holds no names or times: channels are numbered, and windows 5 s apart."],
    )
    return source, summary


def _encode(
    rows: Callable[[Any], pa.RecordBatch], model: str, options: EmbedOptions, segment: Any
) -> Pending:
    batch = rows(segment)
    return Pending(batch, partial(_with_latents, batch, model, options))


def _with_latents(
    batch: pa.RecordBatch, model: str, options: EmbedOptions, latents: list[np.ndarray]
) -> pa.RecordBatch:
    require_finite(latents, model)
    return latent_batch(batch, latents, options)
