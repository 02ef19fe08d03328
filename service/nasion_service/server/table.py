"""A job as the API shows it, and the table that holds the jobs.

The table alone changes a job's status, so a late result cannot undo a cancel.
"""

import sqlite3
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, Field, computed_field

from nasion.errors import InputError
from nasion.options import Kind, Precision
from nasion.summary import Summary
from nasion_service.server.problems import Problem

Status = Literal["queued", "running", "succeeded", "failed", "canceled"]
ACTIVE = ("queued", "running")
# Entry n takes a database from version n to n + 1. A released entry never changes.
MIGRATIONS = [
    """
    CREATE TABLE jobs (
        number INTEGER PRIMARY KEY AUTOINCREMENT,
        id TEXT NOT NULL UNIQUE,
        status TEXT NOT NULL,
        upload TEXT NOT NULL,
        size_class INTEGER NOT NULL,
        finished REAL,
        idempotency_key TEXT UNIQUE,
        fingerprint TEXT,
        document TEXT NOT NULL
    );
    CREATE INDEX jobs_by_status ON jobs (status, size_class, number);
    CREATE INDEX jobs_by_upload ON jobs (upload);
    """,
    "ALTER TABLE jobs ADD COLUMN listing TEXT",
    # From here on, a job's first result may be in its input's own format, and ZUNA's `mean` is a
    # mean. Until here it was a draw.
    """
    UPDATE jobs SET document = json_set(document, '$.options.fill', 'draw')
    WHERE json_extract(document, '$.kind') = 'reconstruct' AND coalesce(
        json_extract(document, '$.summary.model'), json_extract(document, '$.options.model')
    ) NOT IN ('kriging', 'spline', 'best')
    """,
    # The page lists, counts and sorts all jobs from one index, without reading a document.
    """
    ALTER TABLE jobs ADD COLUMN verdict TEXT;
    ALTER TABLE jobs ADD COLUMN place REAL;
    UPDATE jobs SET verdict = json_extract(document, '$.summary.verdict'), place = coalesce(
        json_extract(listing, '$.order'),
        (julianday(json_extract(document, '$.created_at')) - julianday('1970-01-01')) * 86400000
    );
    CREATE INDEX jobs_by_place ON jobs (place, id, status, verdict)
    """,
]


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
    source: str | None = Field(None, description="NAME/PATH, if it is read where it lies.")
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
        routes = ["result", "events", "cancel"] + (["stream"] if self.kind != "detect" else [])
        routes += ["report"] if self.kind in ("reconstruct", "detect") else []
        routes += ["repairs", "channels"] if self.kind == "reconstruct" else []
        return {"self": own} | {route: f"{own}/{route}" for route in routes}


class JobPage(BaseModel):
    jobs: list[Job]
    next: str | None = Field(description="The address of the next, older page.")


class JobTable:
    def __init__(self, path: Path) -> None:
        self._writing = threading.RLock()
        self._reading = threading.Lock()
        self._writer = sqlite3.connect(path, check_same_thread=False)
        [version] = self._writer.execute("PRAGMA user_version").fetchone()
        if version > len(MIGRATIONS):
            raise InputError(f"{path.parent} was written by a newer nasion: upgrade to open it.")
        for pragma in ("journal_mode = WAL", "synchronous = FULL", "secure_delete = ON"):
            self._writer.execute(f"PRAGMA {pragma}")
        for number, script in enumerate(MIGRATIONS[version:], start=version + 1):
            self._writer.executescript(f"BEGIN; {script}; PRAGMA user_version = {number}; COMMIT;")
        # A connection of its own, so that no reader waits for a commit to reach the disk.
        self._reader = sqlite3.connect(path, check_same_thread=False)

    def close(self) -> None:
        self._reader.close()
        self._writer.close()

    def add(self, job: Job, size_class: int, key: str | None, fingerprint: str | None) -> None:
        with self._transaction() as db:
            db.execute(
                "INSERT INTO jobs (id, status, upload, size_class, idempotency_key, fingerprint, "
                "document, place) VALUES (?, ?, ?, ?, ?, ?, ?, ?)",
                (
                    *(job.id, job.status, job.upload, size_class, key, fingerprint),
                    *(_document(job), 1000 * job.created_at.timestamp()),
                ),
            )

    def move(self, id: str, status: Status, **changes: Any) -> Job | None:
        """Give an active job a new status and return it. One that has ended stays as it is."""
        with self._transaction() as db:
            job = self.get(id)
            if job is None or job.status not in ACTIVE:
                return None
            now, ends = datetime.now(UTC), status not in ACTIVE
            changes |= {"status": status, "finished_at": now if ends else None}
            if status == "running":
                changes["started_at"] = job.started_at or now
            job = job.model_copy(update=changes)
            verdict = job.summary and job.summary.verdict
            db.execute(
                "UPDATE jobs SET status = ?, verdict = ?, finished = ?, document = ? WHERE id = ?",
                (status, verdict, now.timestamp() if ends else None, _document(job), id),
            )
            return job

    def delete(self, id: str) -> None:
        with self._writing:
            with self._transaction() as db:
                db.execute("DELETE FROM jobs WHERE id = ?", (id,))
            self._writer.execute("PRAGMA wal_checkpoint(TRUNCATE)")  # the log holds old copies

    def keep_listing(self, id: str, listing: str, place: float | None) -> None:
        """Store what the page knows of a job, and the API does not show."""
        with self._transaction() as db:
            query = "UPDATE jobs SET listing = ?, place = coalesce(?, place) WHERE id = ?"
            db.execute(query, (listing, place, id))

    def outcomes(self) -> dict[str, str]:
        """Return each job's verdict or, without one, its status, in the page's order."""
        query = "SELECT id, coalesce(verdict, status) FROM jobs ORDER BY place DESC, id DESC"
        return dict(self._rows(query))

    def listing(self, id: str) -> str | None:
        return next(iter(self._column("SELECT listing FROM jobs WHERE id = ?", id)), None)

    def get(self, id: str) -> Job | None:
        rows = self._rows("SELECT document FROM jobs WHERE id = ?", id)
        return Job.model_validate_json(rows[0][0]) if rows else None

    def status(self, id: str) -> Status | None:
        return next(iter(self._column("SELECT status FROM jobs WHERE id = ?", id)), None)

    def page(self, limit: int, before: int, status: Status | None) -> list[tuple[int, Job]]:
        """Return jobs with their numbers, newest first."""
        rows = self._rows(
            "SELECT number, document FROM jobs WHERE number < ? AND status = coalesce(?, status) "
            "ORDER BY number DESC LIMIT ?",
            *(before, status, limit),
        )
        return [(number, Job.model_validate_json(document)) for number, document in rows]

    def by_key(self, key: str) -> tuple[str, str] | None:
        """Return the id and the fingerprint of the job that was made with this idempotency key."""
        rows = self._rows("SELECT id, fingerprint FROM jobs WHERE idempotency_key = ?", key)
        return rows[0] if rows else None

    def oldest_queued(self) -> list[tuple[str, int]]:
        """Return the id of the first in line of each size class, with that class."""
        query = "SELECT id, size_class, min(number) FROM jobs WHERE status = ? GROUP BY size_class"
        return [(id, size_class) for id, size_class, _ in self._rows(query, "queued")]

    def with_status(self, status: Status) -> list[str]:
        return self._column("SELECT id FROM jobs WHERE status = ?", status)

    def ended_before(self, timestamp: float) -> list[str]:
        return self._column("SELECT id FROM jobs WHERE finished < ?", timestamp)

    def uses(self, upload: str) -> bool:
        return bool(self._column("SELECT 1 FROM jobs WHERE upload = ? LIMIT 1", upload))

    def count(self, *statuses: str) -> int:
        query = "SELECT count(*) FROM jobs WHERE status = ?"
        return sum(self._column(query, status)[0] for status in statuses)

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        with self._writing, self._writer:
            yield self._writer

    def _rows(self, query: str, *values: Any) -> list[Any]:
        with self._reading:
            return self._reader.execute(query, values).fetchall()

    def _column(self, query: str, *values: Any) -> list[Any]:
        return [value for (value,) in self._rows(query, *values)]


def _document(job: Job) -> str:
    return job.model_dump_json(exclude={"urls"})
