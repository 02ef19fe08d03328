"""The order of a job's stages, the same for every kind, in this process and on a cluster."""

from collections import deque
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from dataclasses import dataclass
from typing import Any, TypeVar

from nasion.engine import resume
from nasion.engine.workers import Task, Workers
from nasion.jobs import RESULT, Outcome, Plan, Request, Work, Workspace, kind_of

T = TypeVar("T")
Progress = Callable[[str, int, int], None]  # the stage, and segments done of their total


def _unseen(stage: str, done: int, total: int) -> None:
    pass


def run(
    request: Request, workers: Workers, progress: Progress = _unseen, *, resumable: bool = False
) -> Outcome:
    """Plan the job, store its segments and conclude it. A resumable one keeps those it has."""
    crew = _Crew(request.workspace, workers, progress)
    crew.announce("plan")
    if resumable:
        resume.drop_foreign_work(request)
    plan = _plan(request, crew)
    if resumable:
        resume.require_same_decisions(request.workspace, plan.digest)
    crew.total = total = len(plan.work.segments)
    for waiting in crew.storing({RESULT: plan.work}):
        progress("segments", total - waiting, total)
    outcome = plan.conclude(crew)
    crew.announce("write")
    return outcome


def plan_only(request: Request, workers: Workers) -> Plan:
    """For a caller that runs the segments itself, as they are wanted."""
    return _plan(request, _Crew(request.workspace, workers, _unseen))


def _plan(request: Request, crew: "_Crew") -> Plan:
    return kind_of(request).plan(request, resume.settle_models(request, crew.workers), crew)


@dataclass
class _Crew:
    workspace: Workspace
    workers: Workers
    progress: Progress
    total: int = 0  # segments of the result

    def call(self, stage: str, function: Callable[..., T], *args: Any) -> T:
        return self.workers.call(stage, function, *args)

    def announce(self, stage: str) -> None:
        self.progress(stage, self.total, self.total)

    def store(self, series: Mapping[str, Work]) -> None:
        for _ in self.storing(series):
            pass

    def storing(self, series: Mapping[str, Work]) -> Iterator[int]:
        """Run the missing segments in order, `workers.depth` at once, yielding how many remain.

        One failure stops all the others.
        """
        waiting = deque(
            (work, Task(self.workspace, name, number))
            for name, work in series.items()
            for number in sorted(set(range(len(work.segments))) - self.workspace.stored(name))
        )
        yield len(waiting)
        running: set[Future[None]] = set()
        with ThreadPoolExecutor(len(waiting) or 1, thread_name_prefix="nasion-segment") as pool:
            try:
                while waiting or running:
                    while waiting and len(running) < self.workers.depth:  # it grows as GPUs join
                        running.add(pool.submit(self.workers.run_segment, *waiting.popleft()))
                    done, running = wait(running, timeout=1, return_when=FIRST_COMPLETED)
                    for future in done:
                        future.result()
                    if done:
                        yield len(waiting) + len(running)
            except BaseException:
                self.workers.cancel()
                raise
