"""What a run leaves when it is stopped, killed, or out of room."""

import shutil
import signal
import subprocess
import sys
from contextlib import contextmanager

import pytest

from nasion.recording import simulate
from nasion_service.cli import main

QUICK = ["--model=spline", "--no-check", "--bad-channels=Fz"]
# The command, held just before it publishes: its drafts then lie in both places.
HELD = """
import sys, time
from nasion import atomic
from nasion_service.cli import main
real = atomic.sync
def hold(path):
    if path.suffix == ".fif":
        print(flush=True)
        time.sleep(600)
    real(path)
atomic.sync = hold
sys.exit(main(sys.argv[1:]))
"""


@pytest.fixture
def places(tmp_path, monkeypatch):
    for name in ("a", "b"):
        simulate(3, n_channels=8).save(tmp_path / f"{name}_raw.fif.gz")
    (tmp_path / "temporary").mkdir()
    monkeypatch.setenv("TMPDIR", str(tmp_path / "temporary"))
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "temporary"))
    return tmp_path


def command(places, name):
    return ["reconstruct", str(places / f"{name}_raw.fif.gz"), "-o", str(places / "out"), *QUICK]


@contextmanager
def held_run(places):
    arguments = [sys.executable, "-c", HELD, *command(places, "a")]
    with subprocess.Popen(arguments, stdout=subprocess.PIPE) as process:
        try:
            assert process.stdout.readline() == b"\n"
            yield process
        finally:
            process.kill()


def drafts(places):
    return {path.relative_to(places) for path in places.rglob(".nasion-*")}


@pytest.mark.slow
def test_sigterm_leaves_nothing(places):
    with held_run(places) as process:
        assert {path.parts[0] for path in drafts(places)} == {"out", "temporary"}

        process.terminate()

        assert process.wait(60) == 128 + signal.SIGTERM
    assert not drafts(places) and not list(places.glob("out/*.fif"))


@pytest.mark.slow
def test_the_next_run_clears_up_after_sigkill_and_spares_a_live_run(places):
    with held_run(places):
        live = drafts(places)
        assert main(command(places, "b")) == 0
        assert drafts(places) >= live

    assert main(command(places, "a")) == 0
    assert not drafts(places) & live


def test_an_output_is_forced_onto_the_disk_once_and_nothing_temporary_is(places, monkeypatch):
    synced = []
    monkeypatch.setattr("nasion.atomic.sync", synced.append)

    assert main(command(places, "a")) == 0

    files = [path.name for path in synced if path.suffix == ".fif"]
    assert files == ["a_raw.fif"] and places / "out" in synced
    assert not [path for path in synced if path.is_relative_to(places / "temporary")]


FULL = """
import os, sys, tempfile
from nasion_service.cli import main
source, small, roomy, *quick = sys.argv[1:]
for ending in (".fif", ".edf", ".vhdr", ".set"):
    main(["reconstruct", source, "-o", f"{small}/a_raw{ending}", *quick])
tempfile.tempdir = small
main(["reconstruct", source, "-o", f"{roomy}/a_raw.fif", *quick])
print(os.listdir(small))
"""


@pytest.mark.slow
def test_a_full_disk_is_named_whichever_writer_meets_it(tmp_path):
    (small := tmp_path / "small").mkdir()
    simulate(30, n_channels=8).save(source := tmp_path / "a_raw.fif.gz")
    mounted = ["unshare", "-rm", "sh", "-c", 'mount -t tmpfs -o size=64k none "$0" && exec "$@"']
    if (
        not shutil.which("unshare")
        or subprocess.run([*mounted, small, "true"], check=False).returncode
    ):
        pytest.skip("This machine lets no user mount a small disk.")

    script = [sys.executable, "-c", FULL, source, small, tmp_path, *QUICK]
    ran = subprocess.run([*mounted, small, *script], capture_output=True, text=True, check=True)

    assert ran.stderr.count(f"nasion: The disk that holds {small} is full.") == 5, ran.stderr
    assert ran.stdout == "[]\n"
