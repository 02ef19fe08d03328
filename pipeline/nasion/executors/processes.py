"""A `Pool` of processes on this machine.

`multiprocessing` is of no use here. Its pools lose every running call when one process dies, and
its new processes run the caller's script again, or else copy its threads' locks.
"""

import io
import os
import pickle
import signal
import subprocess
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any, Self, TypeVar

import psutil

from nasion.executors.base import WorkerLost
from nasion.executors.spread import Needs, Slot

R = TypeVar("R")

#: How long a worker that is told to stop may take to remove its drafts.
STOP_SECONDS = 10
THREAD_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")
CGROUPS = Path("/sys/fs/cgroup")


class ProcessPool:
    def __init__(self, needs: Needs) -> None:
        cores = usable_cores()
        jobs = needs.jobs or needs.workers_on(cores, usable_memory())
        self._places = [Slot("This machine", n, max(1, cores // jobs)) for n in range(jobs)]
        self._started: list[_Process] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for worker in self._started:
            worker.stop()
        for worker in self._started:
            worker.join()

    def places(self) -> list[Slot]:
        return self._places

    def start(self, place: Slot) -> "_Process":
        self._started.append(worker := _Process(place.threads))
        return worker


class _Process:
    """Calls and their results travel as pickles, over its standard input and output."""

    def __init__(self, threads: int) -> None:
        variables = dict.fromkeys(THREAD_VARIABLES, str(threads)) | dict(os.environ)
        variables["PYTHONPATH"] = os.pathsep.join(sys.path)
        # With -P, no file in the current folder can pass for a module.
        command = [sys.executable, "-P", "-c", f"from {__name__} import serve; serve()"]
        pipe = subprocess.PIPE
        self._process = subprocess.Popen(command, stdin=pipe, stdout=pipe, env=variables)
        self._thread = ThreadPoolExecutor(1, "nasion-worker")

    def submit(self, function: Callable[..., R], *args: Any) -> Future[R]:
        return self._thread.submit(self._call, pickle.dumps((function, args)))

    def _call(self, request: bytes) -> Any:
        assert self._process.stdin and self._process.stdout
        try:
            self._process.stdin.write(request)
            self._process.stdin.flush()
            result, error = pickle.load(self._process.stdout)
        except (OSError, EOFError, pickle.UnpicklingError):
            code = self.join()
            how = signal.strsignal(-code) if code < 0 else f"exit code {code}"
            raise WorkerLost(f"Its process died ({how}).") from None
        if error:
            raise error
        return result

    def stop(self) -> None:
        self._process.terminate()
        self._thread.shutdown(wait=False)

    def join(self) -> int:
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(STOP_SECONDS)
        self._process.kill()
        for pipe in filter(None, (self._process.stdin, self._process.stdout)):
            with suppress(OSError):
                pipe.close()
        return self._process.wait()


class _NoTerminal(io.TextIOWrapper):
    """A job's own progress bar, which shows only on a terminal, would fight with the driver's."""

    def isatty(self) -> bool:
        return False


def serve() -> None:
    """A worker's life. It ends when it is told to, or once its parent has gone."""
    requests, replies = sys.stdin.buffer, os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # whatever a library prints must not land among the replies
    sys.stdout = sys.stderr = _NoTerminal(sys.stderr.buffer, errors="replace", write_through=True)

    def unwind(number: int, frame: object) -> None:
        signal.signal(number, signal.SIG_IGN)  # a second one would cut the clean-up short
        raise SystemExit(128 + number)

    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches the parent too, which stops it
    signal.signal(signal.SIGTERM, unwind)
    with suppress(EOFError, BrokenPipeError):
        while True:
            function, args = pickle.load(requests)
            try:
                reply: tuple[Any, Exception | None] = function(*args), None
            except Exception as error:
                reply = None, error
            replies.write(pickle.dumps(reply))
            replies.flush()


def usable_cores() -> int:
    """Those that this process may run on, within a container's quota or a Slurm job's share."""
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    quotas = [*_cgroup_values("cpu.max")]
    quotas += zip(*map(_first_values, ("cpu.cfs_quota_us", "cpu.cfs_period_us")), strict=False)
    share = os.environ.get("SLURM_CPUS_ON_NODE", "")  # not every site ties a job to its cores
    cores = min(cores, int(share)) if share.isdecimal() else cores
    return min([cores, *(max(1, round(quota / period)) for quota, period in quotas)])


def usable_memory() -> int:
    """The bytes that are free, within any limit of a container or a Slurm job."""
    limits = [*_first_values("memory.max"), *_first_values("memory.limit_in_bytes")]
    return min([psutil.virtual_memory().available, *limits])


def _first_values(name: str) -> list[int]:
    return [values[0] for values in _cgroup_values(name)]


def _cgroup_values(name: str) -> Iterator[tuple[int, ...]]:
    """The numbers in this file of each control group, of either version, that holds this process.

    A file that sets no limit says "max" or -1.
    """
    with suppress(OSError):
        for line in Path("/proc/self/cgroup").read_text().splitlines():
            _, controllers, group = line.split(":", 2)
            for folder in (own := Path(group.lstrip("/")), *own.parents):
                with suppress(OSError):
                    words = (CGROUPS / controllers / folder / name).read_text().split()
                    if words and all(word.isdecimal() for word in words):
                        yield tuple(map(int, words))
