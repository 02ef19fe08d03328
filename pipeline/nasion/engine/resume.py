"""What a job stores so that it can resume: the models that it settled on, and whose work it holds.

The plan itself is not stored. It follows from the recording and the options, and is made again.
"""

from importlib.metadata import version
from typing import Literal, TypeVar

from pydantic import BaseModel, ValidationError

from nasion import METHOD_VERSION
from nasion.engine.workers import Workers
from nasion.errors import ModelError
from nasion.jobs import RESULT, Request, Workspace
from nasion.models import Candidates, Model

MODELS_FILE, PLAN_FILE = "models.json", "plan.json"
LIBRARIES = ("mne", "numpy", "scipy")

R = TypeVar("R", bound=BaseModel)


class SettledModel(BaseModel):
    name: str
    sha256: str | None
    precision: str


class ModelsRecord(BaseModel):
    format: Literal[1] = 1
    models: list[SettledModel]
    skipped: dict[str, str]


class PlanRecord(BaseModel):
    format: Literal[1] = 1
    recording: str  # its key in the store
    code: str
    decisions: str | None = None  # the plan's digest, once it is made


def settle_models(request: Request, workers: Workers) -> Candidates:
    """Return the job's models, ready to run. A resumed job gets the same ones, or fails."""
    if record := _read(request.workspace, MODELS_FILE, ModelsRecord):
        models = [_same_model(request, workers, settled) for settled in record.models]
        return Candidates(models, record.skipped)
    models, skipped = request.catalog.candidates(request.kind, request.options)
    models = [workers.load(x, request.precision) if x.checkpoint else x for x in models]
    settled = [SettledModel.model_validate(model, from_attributes=True) for model in models]
    _write(request.workspace, MODELS_FILE, ModelsRecord(models=settled, skipped=skipped))
    return Candidates(models, skipped)


def drop_foreign_work(request: Request) -> None:
    """Other code's half-done work is dropped, not mixed in."""
    code = " ".join([str(METHOD_VERSION), *map(version, LIBRARIES)])
    ours = PlanRecord(recording=request.source.key, code=code)
    stored = _read(request.workspace, PLAN_FILE, PlanRecord)
    if stored is None or (stored.recording, stored.code) != (ours.recording, ours.code):
        request.workspace.keep_only(MODELS_FILE)
        _write(request.workspace, PLAN_FILE, ours)


def require_same_decisions(workspace: Workspace, decisions: str) -> None:
    """Drop the segments of a plan that came out otherwise than this one."""
    stored = _read(workspace, PLAN_FILE, PlanRecord)
    if stored and stored.decisions != decisions:
        workspace.store.delete(f"{workspace.key}/{RESULT}")
        _write(workspace, PLAN_FILE, stored.model_copy(update={"decisions": decisions}))


def _same_model(request: Request, workers: Workers, settled: SettledModel) -> Model:
    options = request.options.model_copy(update={"model": settled.name})
    [model], _ = request.catalog.candidates(request.kind, options)
    if model.sha256 != settled.sha256:
        raise ModelError(f"The weights of {model.name} changed while the job ran: submit it again.")
    return workers.load(model, settled.precision) if model.checkpoint else model


def _read(workspace: Workspace, name: str, kind: type[R]) -> R | None:
    try:
        with workspace.store.open(f"{workspace.key}/{name}") as file:
            return kind.model_validate_json(file.read())
    except (FileNotFoundError, ValidationError):  # a later release's counts as none
        return None


def _write(workspace: Workspace, name: str, record: BaseModel) -> None:
    with workspace.store.put(f"{workspace.key}/{name}") as draft:
        draft.write_text(record.model_dump_json())
