"""A job's inputs, and the two things that it settles once and stores: its models and its plan."""

import hashlib
import json
import pickle
import shutil
from dataclasses import dataclass, field
from functools import cache, cached_property
from importlib.metadata import version
from pathlib import Path
from typing import Any

from nasion.errors import ModelError
from nasion.files import replacing
from nasion.models import Catalog, Model
from nasion.options import Kind, Options, Precision
from nasion.recording import Recording, open_recording
from nasion.stages.plan import Plan, make_plan
from nasion.workers import Workers
from nasion.workspace import Workspace


@dataclass(eq=False)
class Job:
    kind: Kind
    source: Any  # a path, a Raw or an Epochs
    options: Options
    workspace: Workspace
    precision: Precision = "auto"
    catalog: Catalog = field(default_factory=Catalog)
    confine: Path | None = None  # the folder of an upload, which no link may leave

    @cached_property
    def recording(self) -> Recording:
        return open_recording(self.source, self.options, self.confine)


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


def settle_plan(job: Job) -> Plan:
    """Return the stored plan, or make one. Other code's half-done work is dropped, not mixed in."""
    if not job.workspace.durable:
        return make_plan(job.recording, job.recording, job.options)
    folder = job.workspace.folder
    where = hashlib.sha256(bytes(folder)).hexdigest()[:8]  # a plan holds the paths of its files
    path = folder / f"plan-{_code_fingerprint()}-{where}.pickle"
    if path.exists():
        plan: Plan = pickle.loads(path.read_bytes())
        return plan
    for stale in folder.iterdir():
        if stale.is_dir():
            shutil.rmtree(stale)
        elif stale.suffix == ".pickle":
            stale.unlink()
    (folder / "spool").mkdir()
    plan = make_plan(job.recording, job.recording.reader(folder / "spool"), job.options)
    with replacing(path) as draft:
        draft.write_bytes(pickle.dumps(plan))
    return plan


@cache
def _code_fingerprint() -> str:
    digest = hashlib.sha256(" ".join(map(version, ["mne", "numpy", "scipy", "pydantic"])).encode())
    for path in sorted(Path(__file__).parent.rglob("*.py")):
        digest.update(path.read_bytes())
    return digest.hexdigest()[:16]
