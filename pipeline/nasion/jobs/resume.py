"""What a job stores, besides its segments, so that it can resume.

A job resumes by being run again: `Executor.map` skips the segments that are stored. That is
right only if the second run has the same models, method and decisions as the first. So those are
recorded here, and segments that were made otherwise are thrown away.
"""

from typing import Literal, TypeVar

import mne
import numpy as np
import scipy
from pydantic import BaseModel, ValidationError

from nasion import METHOD_VERSION
from nasion.errors import ModelError
from nasion.executors import RESULT, Executor, Workspace
from nasion.jobs.models import BEST, Model
from nasion.jobs.request import Request

MODELS_FILE, PLAN_FILE = "models.json", "plan.json"
#: Another version of one of these could give other numbers.
LIBRARIES = (mne, np, scipy)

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
    decisions: str | None = None  # their digest, once they are made


def begin(request: Request, executor: Executor) -> tuple[list[Model], dict[str, str]]:
    """Begin or resume a job. Return its models, ready to run, and why `best` skips others.

    A resumed job gets the same models as before, or fails.
    """
    executor.announce("plan")
    _drop_foreign_work(request)
    if record := _read(request.workspace, MODELS_FILE, ModelsRecord):
        return [_same_model(request, executor, one) for one in record.models], record.skipped
    candidates, skipped = request.catalog.candidates(request.kind, request.options)
    models = []
    for model in candidates:
        try:
            models.append(model.loaded(executor, request.precision))
        except ModelError as error:
            if request.options.model != BEST:
                raise
            skipped[model.name] = str(error)
    settled = [SettledModel.model_validate(model, from_attributes=True) for model in models]
    _write(request.workspace, MODELS_FILE, ModelsRecord(models=settled, skipped=skipped))
    return models, skipped


def record_decisions(workspace: Workspace, decisions: str) -> None:
    """Call this before a result's segments run. It drops those of a run that decided otherwise."""
    stored = _read(workspace, PLAN_FILE, PlanRecord)
    if stored and stored.decisions != decisions:
        workspace.store.delete(f"{workspace.key}/{RESULT}")
        _write(workspace, PLAN_FILE, stored.model_copy(update={"decisions": decisions}))


def _drop_foreign_work(request: Request) -> None:
    """Throw away what another method left half done, so that a result never mixes two."""
    code = " ".join([str(METHOD_VERSION), *(library.__version__ for library in LIBRARIES)])
    ours = PlanRecord(recording=request.source.key, code=code)
    stored = _read(request.workspace, PLAN_FILE, PlanRecord)
    if stored is None or (stored.recording, stored.code) != (ours.recording, ours.code):
        request.workspace.keep_only(MODELS_FILE)
        _write(request.workspace, PLAN_FILE, ours)


def _same_model(request: Request, executor: Executor, settled: SettledModel) -> Model:
    # Of the models that `best` tries, only kriging would take a calibration by name.
    options = request.options.model_copy(update={"model": settled.name, "calibration": None})
    [model], _ = request.catalog.candidates(request.kind, options)
    if model.sha256 != settled.sha256:
        raise ModelError(f"The weights of {model.name} changed while the job ran: submit it again.")
    return model.loaded(executor, settled.precision)


def _read(workspace: Workspace, name: str, kind: type[R]) -> R | None:
    try:
        with workspace.store.open(f"{workspace.key}/{name}") as file:
            return kind.model_validate_json(file.read())
    except (FileNotFoundError, ValidationError):  # a later release's record counts as none
        return None


def _write(workspace: Workspace, name: str, record: BaseModel) -> None:
    with workspace.store.put(f"{workspace.key}/{name}") as draft:
        draft.write_text(record.model_dump_json())
