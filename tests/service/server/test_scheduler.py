"""The scheduler with a real table and folder, and executions that end when a test says so."""

import sqlite3
from concurrent.futures import Future
from contextlib import closing, suppress
from datetime import UTC, datetime

import pytest
from prometheus_client import CollectorRegistry

from nasion.errors import InputError
from nasion.executors import Canceled, Workspace
from nasion.summary import Summary
from nasion_service.server.folder import DataFolder, new_id
from nasion_service.server.scheduler import Scheduler
from nasion_service.server.table import Job, JobTable, Progress
from waiting import eventually

SUMMARY = Summary(message="", version="0", model="kriging", precision="", measured_channels=1)


class Execution:
    progress = Progress(done=1, total=2, stage="segments")

    def __init__(self, job, folder):
        self.outcome, self.result = Future(), (folder.jobs / job.id / "result")
        with self.result.put() as draft:
            draft.write_text("the result")

    def run(self):
        return self.outcome.result()

    def cancel(self):
        with suppress(Exception):
            self.outcome.set_exception(Canceled())


class Bench:
    def __init__(self, table, folder):
        self.table, self.folder, self.executions = table, folder, {}
        self.restart()

    def restart(self):
        self.scheduler = Scheduler(self.table, self.folder, self._execute, 1, CollectorRegistry())
        self.scheduler.start_waiting()

    def _execute(self, job):
        self.executions[job.id] = Execution(job, self.folder)
        return self.executions[job.id]

    def add(self, size_class=1):
        job = Job(
            id=new_id(),
            kind="reconstruct",
            upload=new_id(),
            filename="a.fif",
            options={"model": "kriging"},
            precision="auto",
            info={"duration_s": 1},
            created_at=datetime.now(UTC),
        )
        self.table.add(job, size_class, None, None)
        self.scheduler.start_waiting()
        return job.id

    def end(self, id, outcome=SUMMARY):
        """Return the job once the scheduler has let go of it."""
        future = self.executions[id].outcome
        (future.set_exception if isinstance(outcome, Exception) else future.set_result)(outcome)
        eventually(lambda: id not in self.scheduler.running, 10)
        return self.table.get(id)

    def statuses(self, *ids):
        return [self.table.status(id) for id in ids]


@pytest.fixture
def bench(tmp_path):
    with closing(JobTable(tmp_path / "jobs.sqlite")) as table:
        yield (bench := Bench(table, DataFolder(tmp_path)))
        bench.scheduler.close()


def test_jobs_of_a_size_run_in_order_and_hold_up_no_other_size(bench):
    first, second, third, short = bench.add(9), bench.add(9), bench.add(9), bench.add(1)
    assert bench.statuses(first, second, third, short) == ["running", "queued", "queued", "running"]

    bench.end(first)

    eventually(lambda: bench.statuses(second, third) == ["running", "queued"], 10)


def test_a_failed_job_says_why_and_leaves_no_files(bench):
    job = bench.end(id := bench.add(), InputError("No such channel."))

    assert (job.status, job.error.status, job.error.detail) == ("failed", 422, "No such channel.")
    assert job.progress == Progress(done=1, total=2)
    assert not (bench.folder.jobs / id).exists()


def test_an_error_in_cleaning_up_leaves_a_succeeded_job_its_result(bench, monkeypatch, caplog):
    def refuse(*_):
        raise PermissionError

    monkeypatch.setattr(Workspace, "keep_only", refuse)

    job = bench.end(id := bench.add())

    assert (job.status, job.summary) == ("succeeded", SUMMARY)
    assert (bench.folder.jobs / id / "result").local().read_text() == "the result"
    assert "Could not clean up" in caplog.text


def test_a_result_that_comes_after_a_cancel_is_thrown_away(bench):
    bench.executions[id := bench.add()].cancel = lambda: None
    ended = bench.scheduler.cancel(id)
    assert not ended.is_set()

    job = bench.end(id)

    assert (job.status, job.summary, ended.wait(10)) == ("canceled", None, True)
    assert not (bench.folder.jobs / id).exists()


def test_a_cancel_keeps_a_queued_job_from_starting_and_spares_an_ended_one(bench):
    first, second = bench.add(), bench.add()

    bench.scheduler.cancel(second)
    bench.end(first)
    bench.scheduler.cancel(first)

    assert bench.statuses(first, second) == ["succeeded", "canceled"]
    assert second not in bench.executions
    assert (bench.folder.jobs / first / "result").exists()


def test_closing_keeps_the_jobs_and_their_files_for_the_next_start(bench):
    first, second = bench.add(), bench.add()

    bench.scheduler.close()
    assert (bench.folder.jobs / first / "result").exists()
    assert second not in bench.executions
    bench.restart()

    assert bench.statuses(first, second) == ["running", "queued"]
    assert bench.end(first).status == "succeeded"


def test_a_success_waits_for_room_in_a_full_table(bench, monkeypatch):
    id, move = bench.add(), bench.table.move

    def full_once(*_, **__):
        monkeypatch.setattr(bench.table, "move", move)
        (error := sqlite3.OperationalError()).sqlite_errorcode = sqlite3.SQLITE_FULL
        raise error

    monkeypatch.setattr(bench.table, "move", full_once)
    monkeypatch.setattr("nasion_service.server.scheduler.FULL_DISK_PAUSE", 0)

    assert bench.end(id).status == "succeeded"
    assert (bench.folder.jobs / id / "result").exists()
