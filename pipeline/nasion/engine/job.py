"""A job's inputs, and the two things that it settles once and stores: its models and its plan."""

import hashlib
import json
import pickle
import shutil
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache, cached_property
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple

from nasion.datasets import zuna_rs
from nasion.engine.workers import Workers
from nasion.errors import InputError, ModelError
from nasion.files import replacing
from nasion.jobs.batch import BatchPlan, plan_batch, with_recipe
from nasion.jobs.plan import describe, make_plan, read_delays, require_fit
from nasion.jobs.prepare import AnyPlan
from nasion.jobs.workspace import Workspace
from nasion.models.registry import SPATIAL, Catalog, Model
from nasion.options import Kind, Options, Precision
from nasion.recording import Recording, open_recording, reading, require_inside


@dataclass(eq=False)
class Job:
    kind: Kind
    source: Any  # a path, a Raw or an Epochs; for embed, also the path of a zuna-rs batch
    options: Options
    workspace: Workspace
    precision: Precision = "auto"
    catalog: Catalog = field(default_factory=Catalog)
    confine: Path | None = None  # the folder of an upload, which no link may leave

    @cached_property
    def recording(self) -> Recording:
        if zuna_rs.is_named(self.source):
            raise InputError(
                f"{Path(self.source).name} is not a recording. A zuna-rs batch holds normalised "
                "windows, which only embed takes: embed it, or give the recording itself."
            )
        return open_recording(self.source, self.options, self.confine)

    @cached_property
    def batch(self) -> BatchPlan | None:
        """The plan of a job whose source is a zuna-rs batch: its header is all that it needs."""
        if self.kind != "embed" or not zuna_rs.is_named(self.source):
            return None
        with reading(path := Path(self.source)):
            require_inside(path, self.confine)
            return plan_batch(zuna_rs.open_batch(path), self.options)


class Header(NamedTuple):
    info: dict[str, Any]  # zuna-rs's FifInfo
    warnings: list[str]
    n_channels: int
    n_spans: int


def inspect(job: Job) -> Header:
    """Open the job's source and refuse all that its header can show. Fetches no weights."""
    job.catalog.check(job.kind, job.options)
    model = Model(job.options.model)
    if model.name not in (*SPATIAL, "best"):
        with suppress(ModelError):  # a model that is not here yet is judged when the job runs
            model = job.catalog.find(model.name, weights=False, download=False)
    if job.batch:
        plan = with_recipe(job.batch, model) if model.recipe else job.batch
        return Header(plan.info, plan.warnings, plan.batch.n_channels, 0)
    recording = job.recording
    n_channels = len(recording.names)
    read_delays(recording, job.options)
    require_fit(model, job.options, n_channels, recording.pieces, recording.sfreq)
    return Header(describe(recording), list(recording.warnings), n_channels, len(recording.spans))


def settle_models(job: Job, workers: Workers) -> tuple[list[Model], dict[str, str]]:
    """Return the job's models and those skipped. A resumed job gets the same ones, or fails."""
    path = job.workspace.folder / "models.json"
    if path.exists():
        stored = json.loads(path.read_text())
        return [_same_model(job, workers, **facts) for facts in stored["models"]], stored["skipped"]
    models, skipped = job.catalog.candidates(job.kind, job.options)
    models = [workers.load(m, job.precision) if m.checkpoint else m for m in models]
    facts = [{"name": m.name, "sha256": m.sha256, "precision": m.precision} for m in models]
    with replacing(path, durable=job.workspace.durable) as draft:
        draft.write_text(json.dumps({"format": 1, "models": facts, "skipped": skipped}))
    return models, skipped


def _same_model(
    job: Job, workers: Workers, name: str, sha256: str | None, precision: Precision
) -> Model:
    options = job.options.model_copy(update={"model": name})
    [model], _ = job.catalog.candidates(job.kind, options)
    if model.sha256 != sha256:
        raise ModelError(f"The weights of {name} changed while the job ran: submit it again.")
    return workers.load(model, precision) if model.checkpoint else model


def settle_plan(job: Job) -> AnyPlan:
    """Return the stored plan, or make one. Other code's half-done work is dropped, not mixed in."""
    if not job.workspace.durable:
        return job.batch or make_plan(job.recording, job.recording, job.options)
    folder = job.workspace.folder
    where = hashlib.sha256(bytes(folder)).hexdigest()[:8]  # a plan holds the paths of its files
    path = folder / f"plan-{_code_fingerprint()}-{where}.pickle"
    if path.exists():
        plan: AnyPlan = pickle.loads(path.read_bytes())
        return plan
    for stale in folder.iterdir():
        if stale.is_dir():
            shutil.rmtree(stale)
        elif stale.suffix == ".pickle":
            stale.unlink()
    (folder / "spool").mkdir()
    plan = job.batch or make_plan(
        job.recording, job.recording.reader(folder / "spool"), job.options
    )
    with replacing(path) as draft:
        draft.write_bytes(pickle.dumps(plan))
    return plan


@cache
def _code_fingerprint() -> str:
    digest = hashlib.sha256(" ".join(map(version, ["mne", "numpy", "scipy", "pydantic"])).encode())
    for path in sorted(Path(__file__).parents[1].rglob("*.py")):
        digest.update(path.read_bytes())
    return digest.hexdigest()[:16]
