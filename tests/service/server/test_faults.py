"""Real processes are killed in mid-job, and every job still ends as an undisturbed one does."""

import os
import signal
import subprocess
import sys

import httpx
import pytest
from numpy.testing import assert_allclose

import nasion
from nasion.recording.simulation import simulate
from nasion_service import Client, JobFailedError
from nasion_service.launch import ServerProcess
from processes import alive, family, kill, titled
from waiting import eventually

OPTIONS = {"bad_channels": "Fz", "steps": 7, "check": False}


@pytest.fixture(scope="module")
def recording():
    return simulate(120, 128, 6)


@pytest.fixture(scope="module")
def undisturbed(recording, checkpoints):
    options = OPTIONS | {"model": checkpoints["zuna1.1"], "precision": "float32"}
    return nasion.reconstruct(recording, **options).raw.get_data()


def stored_segments(server, job):
    files = server.data_dir.glob(f"jobs/{job['id']}/work/segments/*.arrow")
    return {file.name: file.stat().st_mtime_ns for file in files}


def retries(server):
    metrics = httpx.get(f"{server.url}/metrics").text
    return float(metrics.split("\nnasion_retries_total ")[1].split()[0])


def test_a_dead_model_actor_costs_only_its_segments_in_flight(
    server, client, recording, undisturbed
):
    before = retries(server)
    job = client.submit(recording, model="zuna1.1-random", **OPTIONS)
    finished = eventually(lambda: stored_segments(server, job))

    kill(eventually(lambda: titled(server.process.pid, "infer zuna1.1-random")))

    assert_allclose(client.result(job).get_data(), undisturbed, atol=1e-9)
    assert finished.items() < stored_segments(server, job).items()
    assert retries(server) > before


def test_a_dead_cpu_actor_costs_only_its_segment_in_flight(server, client):
    raw, options = simulate(1200, 128, 8), {"bad_channels": "Fz", "check": False}
    job = client.submit(raw, **options)
    finished = eventually(lambda: stored_segments(server, job))

    kill(eventually(lambda: titled(server.process.pid, "kriging")))

    expected = nasion.reconstruct(raw, **options).raw.get_data()
    assert_allclose(client.result(job).get_data(), expected, atol=1e-9)
    assert finished.items() <= stored_segments(server, job).items()


def test_a_job_that_keeps_killing_workers_fails_alone(server, client, raw):
    deadly = client.submit(simulate(5), model="zuna1-random", bad_channels="Fz", steps=1000)
    other = client.submit(raw, model="zuna1.1-random", bad_spans="1-2:Fz", steps=2, check=False)

    def kill_its_worker():
        kill(titled(server.process.pid, "infer zuna1-random"))
        return client.job(deadly)["status"] == "failed"

    eventually(kill_its_worker, 300)

    with pytest.raises(JobFailedError, match="A worker died 5 times"):
        client.wait(deadly)
    assert client.wait(other)["status"] == "succeeded"


@pytest.mark.slow
def test_a_killed_server_resumes_its_jobs(tmp_path, checkpoints, recording, undisturbed):
    flags = [f"--model=tiny={checkpoints['zuna1.1']}", "--no-dashboard", "--cpu-actors=1"]
    flags += ["--running-jobs=1"]
    data = tmp_path / "data"
    with (
        ServerProcess(data, tmp_path / "first", "--precision=float32", *flags) as first,
        Client(first.url) as client,
    ):
        running = client.submit(recording, model="tiny", **OPTIONS)
        queued = client.submit(recording, model="tiny", bad_spans="1-2:Fz", steps=1, check=False)
        finished = eventually(lambda: stored_segments(first, running))
        states = [client.job(job)["status"] for job in (running, queued)]
        orphans = family(first.process.pid)
        first.process.kill()

    # The precision of a job that was accepted stays, whatever the next server is told.
    with (
        ServerProcess(data, tmp_path / "second", "--precision=int8", *flags) as second,
        Client(second.url) as client,
    ):
        result, summary = client.result(running), client.wait(queued)["summary"]
        processes = family(second.process.pid)
        os.kill(second.process.pid, signal.SIGINT)
        assert second.process.wait(60) == 0

    assert states == ["running", "queued"]
    assert_allclose(result.get_data(), undisturbed, atol=1e-9)
    assert finished.items() < stored_segments(second, running).items()
    assert summary["precision"] == "float32"
    assert alive(processes) == []
    assert "Traceback" not in second.log.read_text()
    eventually(lambda: not alive(orphans), 90)


def test_a_second_server_on_the_same_folder_is_refused(server):
    command = ["-m", "nasion_service", "serve", "--port=0", f"--data-dir={server.data_dir}"]

    second = subprocess.run([sys.executable, *command], capture_output=True, text=True)

    assert second.returncode == 1
    assert second.stderr.startswith("nasion: Another nasion server is using")
