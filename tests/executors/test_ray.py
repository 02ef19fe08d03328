"""The executor on real Ray, with no server. Further nodes are further raylets on this machine."""

import gc
import os
import secrets
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from unittest.mock import patch

import psutil
import pytest
from numpy.testing import assert_allclose

import nasion
import ray_kit
from nasion.errors import InputError, ModelError, StoreError
from nasion.executors import RESULT, Canceled, ThreadExecutor, Work, WorkerLost, Workspace
from nasion.executors import ray as executors
from nasion.executors.ray import Cluster, RayExecutor, connect
from nasion.store import FolderStore
from nasion.zuna.checkpoint import locate
from nasion.zuna.devices import has_gpu
from nasion.zuna.inference import DiffusionSettings, Inference, Network
from processes import alive
from study_kit import assert_same_outputs, folder_of
from waiting import eventually

pytestmark = pytest.mark.slow

TESTS = Path(ray_kit.__file__).parent
CALLS = "nasion_stage_seconds_count"
# Ray otherwise takes 16 s to notice that a node is dead.
HEALTH_CHECKS = {"health_check_initial_delay_ms": 0, "health_check_period_ms": 500}


def with_path(folder):
    return {"PYTHONPATH": os.pathsep.join([str(folder), os.environ.get("PYTHONPATH", "")])}


@pytest.fixture(scope="module")
def machines(tmp_path_factory):
    """A Ray on loopback whose head has two CPUs. This process has joined it."""
    settings = executors.SETTINGS | executors.EMBEDDED_SETTINGS | with_path(TESTS)
    settings |= {"RAY_AUTH_TOKEN": secrets.token_hex(32), "CUDA_VISIBLE_DEVICES": "0,1"}
    with patch.dict(os.environ, settings), executors._private_home(tmp_path_factory.mktemp("home")):
        from ray import cluster_utils
        from ray._private import ray_constants

        assert not ray_constants.ENABLE_RAY_CLUSTER, "Ray was imported before its settings were set"
        head = {"num_cpus": 2, "include_dashboard": False, "_system_config": HEALTH_CHECKS}
        machines = cluster_utils.Cluster(initialize_head=True, head_node_args=head)
        try:
            with connect(machines.address):
                yield machines
        finally:
            machines.shutdown()


@contextmanager
def node(machines, **resources):
    """A node that joins, and is then killed. Its CPU stands in for any GPU that it declares."""
    with patch.dict(
        os.environ, with_path(TESTS / "pretend_gpu") if "num_gpus" in resources else {}
    ):
        added = machines.add_node(**resources)
    try:
        yield added.node_id
    finally:
        machines.remove_node(added, allow_graceful=False)


@pytest.fixture
def start(machines):
    def start(cpu_actors=1, wait_for_gpu=True, **settings):
        cluster = stack.enter_context(Cluster(cpu_actors, wait_for_gpu=wait_for_gpu, **settings))
        eventually(lambda: cluster.is_ready)
        return cluster

    with ExitStack() as stack:
        yield start


@pytest.fixture
def workspace(tmp_path):
    return Workspace(FolderStore(tmp_path))


@pytest.fixture
def network(checkpoints):
    return Network("tiny", locate(checkpoints["zuna1.1"]), "float32")


def background(function, *args):
    return ThreadPoolExecutor(1).submit(function, *args)


def entered(folder):
    """The processes that have entered `ray_kit.hang` or `ray_kit.crash`."""
    return [int(file.name) for file in folder.iterdir()]


def retries(cluster):
    return cluster.registry.get_sample_value("nasion_retries_total")


def model_places(cluster):
    return [(actor.node.id, actor.gpus) for actor in cluster.models_up]


def run_in(actor, function):
    import ray

    return ray.get(actor.handle.__ray_call__.remote(function))


def visible_gpus(actor):
    return run_in(actor, lambda _: os.environ["CUDA_VISIBLE_DEVICES"])


def test_an_error_of_a_call_reaches_its_caller_and_spares_the_actor(start):
    executor = RayExecutor(start(), "a")
    process = executor.call("plan", os.getpid)

    with pytest.raises(InputError, match=r"^no$"):
        executor.call("plan", ray_kit.refuse)

    assert executor.call("plan", os.getpid) == process != os.getpid()


def test_a_failed_segment_stops_its_job_and_its_words_stay_out_of_the_log(start, workspace):
    executor = RayExecutor(cluster := start(), "a")

    with patch("ray._private.worker._unhandled_error_handler") as log:
        with pytest.raises(InputError):
            executor.map(workspace, Work(RESULT, ray_kit.refuse, range(50)))
        calls = cluster.registry.get_sample_value(CALLS, {"stage": "prepare"})
        gc.collect()  # Ray logs an error when its last reference goes
        assert RayExecutor(cluster, "b").call("plan", abs, -1) == 1

    assert calls < 10 and not log.called


def test_a_short_job_does_not_wait_behind_a_long_one(start, workspace):
    cluster = start()
    long = RayExecutor(cluster, "long")
    waiting = [long.submit("plan", ray_kit.slow_segment, number) for number in range(200)]

    RayExecutor(cluster, "short").map(workspace, Work(RESULT, ray_kit.slow_segment, range(2)))

    assert sum(call.done() for call in waiting) < 100
    long.cancel()
    assert isinstance(waiting[-1].exception(10), Canceled)


def test_a_call_that_kills_its_actor_is_tried_five_times_and_fails_alone(start, tmp_path):
    executor = RayExecutor(start(), "a study")

    deadly = executor.submit("plan", ray_kit.crash, tmp_path)
    others = [executor.submit("plan", abs, -number) for number in range(8)]

    with pytest.raises(WorkerLost, match="died 5 times"):
        deadly.result()
    assert len(entered(tmp_path)) == 5
    assert [other.result() for other in others] == list(range(8))


def test_an_actor_that_died_idle_costs_the_next_call_no_try(start):
    executor = RayExecutor(cluster := start(), "a")
    psutil.Process(executor.call("plan", os.getpid)).kill()

    assert executor.call("plan", abs, -1) == 1
    assert retries(cluster) == 0


def test_a_canceled_call_that_runs_on_loses_its_process(start, tmp_path):
    executor = RayExecutor(cluster := start(), "a")
    running, waiting = (executor.submit("plan", ray_kit.hang, tmp_path) for _ in range(2))
    process = psutil.Process(*eventually(lambda: entered(tmp_path)))

    executor.cancel()

    assert [type(call.exception(60)) for call in (waiting, running)] == [Canceled, Canceled]
    eventually(lambda: not alive([process]), 10)
    assert RayExecutor(cluster, "b").call("plan", abs, -1) == 1
    assert (len(entered(tmp_path)), retries(cluster)) == (1, 0)


def test_long_calls_leave_an_actor_for_short_jobs_and_one_for_uploads(start, tmp_path):
    cluster = start(cpu_actors=2, peeks=True)
    hung = [
        RayExecutor(cluster, x).submit("write", ray_kit.hang, tmp_path, long=True) for x in "ab"
    ]
    eventually(lambda: entered(tmp_path))

    assert RayExecutor(cluster, "c").submit("plan", abs, -1).result(60) == 1
    hung.append(RayExecutor(cluster, "d").submit("plan", ray_kit.hang, tmp_path))
    eventually(lambda: len(entered(tmp_path)) == 2)
    assert background(RayExecutor(cluster, "e").peek, "header", abs, -2).result(60) == 2

    cluster.__exit__()
    assert {type(call.exception(60)) for call in hung} == {Canceled}


def test_a_job_waits_for_a_store_that_is_down_but_a_request_does_not(start, tmp_path):
    (store := tmp_path / "store").touch()
    cluster = start(require_data=partial(ray_kit.require, store), peeks=True)
    executor, request = RayExecutor(cluster, "a"), RayExecutor(cluster, "b", waits_for_store=False)
    with pytest.raises(StoreError):
        request.submit("find", ray_kit.require, tmp_path / "a source").result(60)
    eventually(lambda: cluster.is_ready)
    store.unlink()

    call = executor.submit("plan", ray_kit.require, store)
    eventually(lambda: cluster.cpu_actors[0].fault == "The store is down.")
    with pytest.raises(StoreError):
        request.peek("header", ray_kit.require, store)
    assert not cluster.is_ready and not call.done()
    store.touch()

    assert (call.result(60), retries(cluster), cluster.cpu_actors[0].fault) == ("store", 0, None)


def test_a_node_may_join_and_die_in_mid_job(machines, start, workspace):
    cluster = start(cpu_actors=None, every_node=True)
    work = Work(RESULT, ray_kit.slow_segment, range(80))

    with node(machines, num_cpus=1) as joined:
        eventually(lambda: sum(actor.is_up for actor in cluster.cpu_actors) == 3)
        answers = cluster.ask_nodes("examine", lambda _: ray_kit.node_id, 120)
        reader = RayExecutor(cluster, "b", recording="sub-01")
        assert len({reader.call("plan", ray_kit.node_id) for _ in range(20)}) == 1
        job = background(RayExecutor(cluster, "a", recording="sub-02").map, workspace, work)
        eventually(lambda: len(set(cluster.copies.get("sub-02", ()))) == 2)  # its node stayed busy
        before = len(workspace.stored(RESULT))
        eventually(lambda: len(workspace.stored(RESULT)) >= before + 9)

    [stored] = job.result(120)
    assert [batch["number"][0].as_py() for batch in stored] == list(range(80))
    assert {batch["node"][0].as_py() for batch in stored} == {cluster.here, joined}
    assert {node.id: id for node, id in answers.items()} == {x: x for x in (cluster.here, joined)}
    eventually(lambda: [actor.node.id for actor in cluster.cpu_actors] == [cluster.here] * 2)


def test_model_actors_follow_the_gpus_and_use_the_cpu_only_without_any(machines, start):
    cluster = start(wait_for_gpu=False)
    eventually(lambda: model_places(cluster) == [(cluster.here, 0)])
    assert visible_gpus(cluster.model_actors[0]) == visible_gpus(cluster.cpu_actors[0]) == ""

    with node(machines, num_cpus=0, num_gpus=2) as joined:
        eventually(lambda: model_places(cluster) == [(joined, 1)] * 2 and cluster.gpus == 2)
        assert sorted(map(visible_gpus, cluster.model_actors)) == ["0", "1"]

    eventually(lambda: model_places(cluster) == [(cluster.here, 0)] and cluster.gpus == 0)


def test_a_job_that_waits_for_a_gpu_never_uses_the_cpu(machines, start, workspace, network):
    cluster, inference = start(), Inference(network, DiffusionSettings(2, "euler"), seed=7)
    work = Work(RESULT, ray_kit.window_segment, range(6), inference)
    job = background(RayExecutor(cluster, "a").map, workspace, work)
    eventually(lambda: cluster.model_queue._lines)
    assert cluster.model_actors == []

    with node(machines, num_cpus=0, num_gpus=1) as joined:
        [stored] = job.result(180)
        assert model_places(cluster) == [(joined, 1)]

    [expected] = ThreadExecutor().map(Workspace(), work)
    for ours, theirs in zip(stored, expected, strict=True):
        assert_allclose(ours["value"], theirs["value"], atol=1e-5)


def test_a_model_actor_that_fails_goes_on_in_a_new_process(start, network):
    cluster = start(wait_for_gpu=False)
    [actor] = eventually(lambda: cluster.models_up)
    spoiled = run_in(actor, lambda worker: setattr(worker, "_runners", None) or os.getpid())

    assert RayExecutor(cluster, "a").load(network).precision == "float32"

    assert run_in(actor, lambda _: os.getpid()) != spoiled
    assert (cluster.models_up, retries(cluster)) == ([actor], 1)


def test_an_actor_that_ray_has_given_up_is_replaced(start):
    import ray

    [dead] = (cluster := start()).cpu_actors
    process = psutil.Process(run_in(dead, lambda _: os.getpid()))
    ray.kill(dead.handle)
    eventually(lambda: not alive([process]))

    assert RayExecutor(cluster, "a").submit("plan", abs, -1).result(120) == 1
    assert (len(cluster.cpu_actors), dead in cluster.cpu_actors) == (1, False)


@pytest.mark.skipif(has_gpu(), reason="needs a machine with no GPU")
def test_a_gpu_that_fails_its_test_fails_jobs_with_the_cause(machines, start, network, tmp_path):
    """NVIDIA's driver shows a card, and torch cannot use it."""
    (program := tmp_path / "nvidia-smi").write_text(
        "#!/bin/sh\necho 'A100, 8.0, 1 MiB, 1 MiB, 1'\n"
    )
    program.chmod(0o755)
    eventually(lambda: len(Cluster().nodes()) == 1)
    with patch.dict(os.environ, PATH=f"{tmp_path}{os.pathsep}{os.environ['PATH']}"):
        added = machines.add_node(num_cpus=0, num_gpus=1)
    cluster = start(wait_for_gpu=False)

    try:
        with pytest.raises(ModelError, match="Cannot use the device 'cuda'"):
            RayExecutor(cluster, "a").load(network)
        assert (cluster.gpus, len(cluster.gpu_faults), cluster.models_up) == (0, 1, [])
    finally:
        machines.remove_node(added, allow_graceful=False)


def test_a_study_runs_on_the_nodes_and_gives_the_same_outputs(machines, tmp_path, monkeypatch):
    import ray

    # Or a node that an earlier test has killed would still be offered to the study's driver.
    eventually(lambda: sum(node["Alive"] for node in ray.nodes()) == 1)
    folder_of(tmp_path / "study", "a_raw.fif", "b.edf", "c.vhdr")
    monkeypatch.chdir(tmp_path)
    script = (
        "import nasion, sys; nasion.reconstruct_study('study', 'there', ray_address=sys.argv[1])"
    )

    subprocess.run([sys.executable, "-c", script, machines.address], check=True)

    nasion.reconstruct_study("study", "here")
    nasion.reconstruct_study("study/b.edf", "joined", ray_address="auto")
    assert executors.is_joined() and (tmp_path / "joined/b.edf").exists()
    assert_same_outputs(tmp_path / "here", tmp_path / "there")
    assert not list(tmp_path.rglob(".nasion-*"))
