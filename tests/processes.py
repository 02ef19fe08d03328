"""Starting, finding and ending the processes of a test."""

import os
import shutil
import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import pytest

from benchmarks import loopback


def on_loopback(*arguments):
    """Run Python in a network of its own, and return what it printed."""
    if reason := loopback.missing():
        pytest.skip(reason)
    paths = [str(Path(__file__).parent), os.environ.get("PYTHONPATH", "")]
    env = os.environ | {"PYTHONPATH": os.pathsep.join(paths)}
    command = [*loopback.ON_LOOPBACK, sys.executable, *arguments]
    run = subprocess.run(command, env=env, capture_output=True, text=True, timeout=300)
    assert run.returncode == 0, run.stdout + run.stderr
    return run.stdout


def pass_beside_s3(tests, scratch):
    """Run a file of tests that start a real S3 server, and so need a network of their own."""
    if not shutil.which("weed"):
        pytest.skip("needs weed")
    printed = on_loopback("-m", "pytest", "-q", f"--basetemp={scratch / 'runs'}", tests)
    assert "passed" in printed and "skipped" not in printed


def family(pid):
    root = psutil.Process(pid)
    return [root, *root.children(recursive=True)]


def titled(pid, *words):
    """The descendants of `pid` whose title, which Ray sets to the call's name, has all `words`."""
    found = []
    for process in family(pid):
        with suppress(psutil.Error):
            title = " ".join(process.cmdline())
            found += (
                [process] if title.startswith("ray::") and all(w in title for w in words) else []
            )
    return found


@contextmanager
def capped(processes, megabytes, cpu_seconds):
    """Within the block, a process fails if it takes more than this besides what it has had."""
    assert processes
    if sys.platform != "linux":
        pytest.skip("needs Linux's limits on a process")
    kinds = psutil.RLIMIT_AS, psutil.RLIMIT_CPU
    before = [(process, kind, process.rlimit(kind)) for process in processes for kind in kinds]
    for process, kind, (_, hard) in before:
        memory = process.memory_info().vms + megabytes * 1_000_000
        seconds = int(sum(process.cpu_times()[:2])) + cpu_seconds
        process.rlimit(kind, (memory if kind == psutil.RLIMIT_AS else seconds, hard))
    try:
        yield
    finally:
        for process, kind, limits in before:
            process.rlimit(kind, limits)


def kill(processes):
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.kill()


def alive(processes):
    found = []
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            found += [process] if process.is_running() and process.status() != "zombie" else []
    return found
