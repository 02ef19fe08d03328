"""The fleet and its slots, on a cluster of threads."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest
from prometheus_client import CollectorRegistry

from fake_cluster import FakeCluster
from nasion.engine.cluster import fleet as fleet_module
from nasion.engine.cluster import slots
from nasion.engine.cluster.base import Node
from nasion.engine.cluster.fleet import Fleet
from nasion.engine.cluster.workers import ClusterWorkers
from nasion.engine.workers import Canceled, WorkerLost
from nasion.errors import InputError
from waiting import eventually

GPUS = Node("gpu-node", cpus=8, gpus=2)


@pytest.fixture
def start(monkeypatch):
    monkeypatch.setattr(slots.ModelActor, "prove", lambda _: True)
    monkeypatch.setattr(slots, "POLL", 0.01)
    monkeypatch.setattr(slots, "CANCEL_GRACE", 0.02)
    monkeypatch.setattr(fleet_module, "NODE_POLL", 0.01)

    def start(cluster, **settings):
        fleet = stack.enter_context(Fleet(cluster, CollectorRegistry(), **settings))
        eventually(lambda: fleet.ready, 10)
        return fleet

    with ExitStack() as stack:
        yield start


@pytest.fixture
def stuck():
    """A function that does not return while the test lasts, and says when it has been entered."""
    released = threading.Event()

    def stuck():
        stuck.entered.release()
        released.wait()

    stuck.entered = threading.Semaphore(0)
    yield stuck
    released.set()


def background(function, *args, **named):
    return ThreadPoolExecutor(1).submit(function, *args, **named)


def model_places(cluster):
    return sorted((actor.node, actor.gpus) for actor in cluster.alive("model"))


def test_model_actors_follow_the_gpus_and_use_the_cpu_only_without_any(start):
    fleet = start(cluster := FakeCluster())
    eventually(lambda: model_places(cluster) == [("head", 0)], 10)

    cluster.members.append(GPUS)
    eventually(lambda: model_places(cluster) == [("gpu-node", 1)] * 2 and fleet.gpus == 2, 10)

    cluster.lose(GPUS)
    eventually(lambda: model_places(cluster) == [("head", 0)] and fleet.gpus == 0, 10)


def test_a_fleet_that_waits_for_gpus_never_uses_the_cpu(start):
    start(cluster := FakeCluster(), cpu_models=False)

    cluster.members.append(GPUS)

    eventually(lambda: len(model_places(cluster)) == 2, 10)
    assert {actor.node for actor in cluster.actors if "model" in actor.name} == {"gpu-node"}


def test_an_error_of_a_call_reaches_its_caller_and_spares_the_actor(start):
    def refuse():
        raise InputError("no")

    fleet = start(cluster := FakeCluster(), cpu_actors=1)
    [actor] = cluster.alive("nasion cpu")

    with pytest.raises(InputError, match="no"):
        ClusterWorkers(fleet, "a").call("plan", refuse)
    assert cluster.alive("nasion cpu") == [actor]


def test_a_call_that_kills_its_actor_is_tried_five_times_and_no_more(start):
    fleet = start(cluster := FakeCluster(), cpu_actors=1)

    with pytest.raises(WorkerLost, match="died 5 times"):
        ClusterWorkers(fleet, "a").call("plan", lambda: cluster.alive("nasion cpu")[0].kill())

    assert sum(len(actor.calls) for actor in cluster.actors) == 5
    assert ClusterWorkers(fleet, "b").call("plan", abs, -1) == 1


def test_an_actor_that_died_idle_costs_the_next_call_no_try(start):
    fleet = start(cluster := FakeCluster(), cpu_actors=1)
    cluster.alive("nasion cpu")[0].kill()

    assert ClusterWorkers(fleet, "a").call("plan", abs, -1) == 1
    assert fleet.meters.retries._value.get() == 0


def test_a_canceled_call_that_runs_on_loses_its_actor(start, stuck):
    fleet = start(cluster := FakeCluster(), cpu_actors=1)
    [actor], workers = cluster.alive("nasion cpu"), ClusterWorkers(fleet, "a")
    call = background(workers.call, "plan", stuck)
    stuck.entered.acquire(timeout=10)

    workers.cancel()

    assert isinstance(call.exception(10), Canceled)
    assert not actor.alive
    assert ClusterWorkers(fleet, "b").call("plan", abs, -1) == 1


def test_long_writes_leave_an_actor_for_short_jobs_and_one_for_uploads(start, stuck):
    fleet = start(FakeCluster(), cpu_actors=2)
    for job in "ab":
        background(ClusterWorkers(fleet, job).call, "write", stuck, long=True)
    stuck.entered.acquire(timeout=10)

    assert background(ClusterWorkers(fleet, "c").call, "plan", abs, -1).result(10) == 1
    background(ClusterWorkers(fleet, "d").call, "plan", stuck)
    stuck.entered.acquire(timeout=10)
    assert background(ClusterWorkers(fleet, "e").peek, "header", abs, -2).result(10) == 2
