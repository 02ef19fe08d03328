"""A job as the API shows it, and as the job table holds it."""

from datetime import datetime
from typing import Any, Literal

from pydantic import BaseModel, Field, computed_field

from nasion.options import Kind, Precision
from nasion.summary import Summary
from nasion_service.server.problems import Problem

Status = Literal["queued", "running", "succeeded", "failed", "canceled"]
ACTIVE = ("queued", "running")


class Progress(BaseModel):
    done: int = 0
    total: int = Field(0, description="Segments. 0 until the job has been planned.")
    stage: str | None = Field(None, description="plan, segments, check or write, while it runs.")


class Job(BaseModel):
    id: str
    kind: Kind
    status: Status = "queued"
    upload: str = Field(description="Give this as `upload` to use the same recording again.")
    filename: str
    progress: Progress = Progress()
    options: dict[str, Any]
    precision: Precision = Field(description="The server's setting. The summary has the outcome.")
    info: dict[str, Any] = Field(description="Channels, positions, rate and length.")
    summary: Summary | None = None
    warnings: list[str] = []
    error: Problem | None = None
    created_at: datetime
    started_at: datetime | None = None
    finished_at: datetime | None = None

    @computed_field  # type: ignore[prop-decorator]
    @property
    def urls(self) -> dict[str, str]:
        own = f"/jobs/{self.id}"
        routes = ["result", "events", "stream", "cancel"]
        routes += ["report", "repairs"] if self.kind == "reconstruct" else []
        return {"self": own} | {route: f"{own}/{route}" for route in routes}


class JobPage(BaseModel):
    jobs: list[Job]
    next: str | None = Field(description="The address of the next, older page.")
