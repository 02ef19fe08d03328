"""An `Executor` on Ray's actors. It needs no server::

    with connect("auto"), Cluster(every_node=True) as cluster:
        RayExecutor(cluster, "my job").call("plan", function, argument)

`connect` starts or joins Ray, a `Cluster` keeps actors on its nodes, and each job uses them through
a `RayExecutor` of its own. Importing this module does not import Ray.
"""

import asyncio
import logging
import os
import pickle
import secrets
import site
import sys
import tempfile
import threading
from collections import deque
from collections.abc import Awaitable, Callable, Coroutine, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path
from typing import Any, Self, TypeVar

import numpy as np
from cachetools import LRUCache
from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram

from nasion import limits
from nasion.errors import StoreError
from nasion.executors._ray_pools import (
    BATCH_SHARE,
    STORE_PAUSE_SECONDS,
    Actor,
    CpuActor,
    CpuCall,
    ModelActor,
    ModelCall,
    TurnQueue,
    fetch,
    on_node,
)
from nasion.executors._ray_workers import Shared, finish_segment, prepare_segment
from nasion.executors.base import Canceled, Executor, Progress, Task, Work, WorkerLost
from nasion.zuna.checkpoint import Checkpoint
from nasion.zuna.inference import Inference, Network

logger = logging.getLogger(__name__)

T = TypeVar("T")
A = TypeVar("A", bound=Actor)

#: Where the store is a folder, the nodes that see it declare this Ray resource.
DATA_RESOURCE = "nasion_data"
#: On a node, by default. Each takes about 200 MB.
MAX_CPU_ACTORS = 16
#: One actor is kept for peeks, and a further one for so many CPU actors.
PER_PEEK = 8
#: A call that has killed this many workers fails its job.
MAX_DEATHS = 5
#: Ray tells a driver nothing when a node joins, so the nodes are listed this often.
NODE_POLL_SECONDS = 1
#: How many recordings' whereabouts are remembered.
RECORDINGS_KEPT = 4096

SETTINGS = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "disabled",
    # Or Ray logs each error that nobody fetched, whose text may name a subject or a channel.
    "RAY_IGNORE_UNHANDLED_ERRORS": "1",
    # Or a thread that calls Ray during shutdown would start a new one, with Ray's defaults.
    "RAY_ENABLE_AUTO_CONNECT": "0",
    # A connection that a node dropped while it was cut off shows only at the next ping. Ray waits
    # five minutes for that, and its servers refuse pings that are under a minute apart.
    "RAY_grpc_client_keepalive_time_ms": "61000",
    # Ray doubles its pause between tries at an actor that is restarting. Work would wait for it.
    "RAY_task_actor_unavailable_retry_max_delay_ms": "500",
}
EMBEDDED_SETTINGS = {
    # Without this, Ray finds its own address by a route to a public DNS server, and listens on it.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    # The dashboard then shows each call's own log, which names its job.
    "RAY_ENABLE_RECORD_ACTOR_TASK_LOGGING": "1",
    # Workers that Ray starts ahead lack the actors' variables, and would never be used.
    "RAY_enable_worker_prestart": "0",
    "RAY_prestart_worker_first_driver": "0",
    # If the driver is killed its Ray never comes back, so Ray's agents need not wait a minute.
    "RAY_gcs_rpc_server_reconnect_timeout_s": "10",
}
#: With "1", Ray hides a node's GPUs from an actor that asked for none.
HIDE_GPUS = "RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO"
HOME_VARIABLES = ("HOME", "USERPROFILE")  # Windows reads the second


@contextmanager
def connect(
    address: str | None,
    token_file: Path | None = None,
    dashboard: bool = False,
    passes_variables: bool = True,
) -> Iterator[str | None]:
    """Join the Ray at `address`, or with None start one on loopback. Yield its dashboard's URL.

    A Ray that is started here keeps its token in `token_file`, if one is named. Unless it
    `passes_variables`, such as the limits, its actors start sooner and must set them themselves.
    """
    os.environ.update(SETTINGS)
    variables = limits.as_variables(limits.current()) | {HIDE_GPUS: "1"}  # for the actors
    options: dict[str, Any] = {"logging_level": "error", "log_to_driver": False}
    with ExitStack() as running:
        with ExitStack() as starting:
            if address is None:
                os.environ.update(EMBEDDED_SETTINGS)
                home = running.enter_context(tempfile.TemporaryDirectory(prefix="nasion-ray-"))
                if not {"RAY_AUTH_TOKEN", "RAY_AUTH_TOKEN_PATH"} & os.environ.keys():
                    token_file = _with_token(token_file or Path(home, "token"))
                    os.environ["RAY_AUTH_TOKEN_PATH"] = str(token_file)
                    running.callback(os.environ.pop, "RAY_AUTH_TOKEN_PATH")
                options |= {"include_dashboard": dashboard, "dashboard_host": "127.0.0.1"}
                # Actors need the real home folder: AWS's keys may lie there.
                variables |= starting.enter_context(_private_home(Path(home)))
            import ray  # only now, since it reads its settings as it is imported

            options["runtime_env"] = {"env_vars": variables} if passes_variables else None
            try:
                ours = ray.init(address or "local", **options)
            except Exception as error:  # Ray raises a bare Exception when it times out
                ray.shutdown()
                raise _not_started(address, error) from None
        try:
            yield f"http://{ours.dashboard_url}" if ours.dashboard_url else None
        finally:
            ray.shutdown(wait_for_processes=True)


def is_joined() -> bool:
    """Whether this process is a driver of some Ray already."""
    return "ray" in sys.modules and bool(sys.modules["ray"].is_initialized())


@contextmanager
def _private_home(folder: Path) -> Iterator[dict[str, str]]:
    """Ray asks cloud metadata servers where it runs, unless its home folder holds this file."""
    (folder / "ray_bootstrap_config.yaml").write_text("{}")
    # Or packages from `pip install --user` would be looked for in the private folder.
    private = dict.fromkeys(HOME_VARIABLES, str(folder)) | {"PYTHONUSERBASE": site.getuserbase()}
    real = {name: os.environ[name] for name in private if name in os.environ}
    os.environ.update(private)
    try:
        yield real
    finally:
        for name in private:
            del os.environ[name]
        os.environ.update(real)


def _with_token(path: Path) -> Path:
    if not path.exists() or not path.stat().st_size:
        path.touch(mode=0o600)
        path.write_text(secrets.token_hex(32))
    return path


def _not_started(address: str | None, error: Exception) -> ConnectionError:
    said = " ".join(str(error).split()).partition(". ")[0][:200].rstrip(".") or type(error).__name__
    if address:
        return ConnectionError(
            f"Cannot join the Ray cluster at {address} ({said}). Run `ray start` on this machine "
            "first, with the cluster's RAY_AUTH_TOKEN."
        )
    return ConnectionError(
        f"Ray did not start ({said}). On a busy machine it runs out of time: try again, or with "
        "--no-dashboard, which starts faster. Its logs are in ray/session_latest/logs among the "
        "temporary files."
    )


@cache
def _event_loop() -> asyncio.AbstractEventLoop:
    """Return the loop on which this process waits for all of its actors."""
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="nasion-ray", daemon=True).start()
    return loop


def on_loop(coroutine: Coroutine[Any, Any, T]) -> Future[T]:
    return asyncio.run_coroutine_threadsafe(coroutine, _event_loop())


@dataclass(frozen=True)
class Node:
    id: str
    host: str
    cpus: int
    gpus: int
    memory_bytes: int
    sees_data: bool  # whether it declares DATA_RESOURCE

    def __str__(self) -> str:
        return f"{self.host} {self.id[:8]}"


def live_nodes() -> Iterator[Node]:
    import ray

    for node in ray.nodes():
        if node["Alive"]:
            has = node["Resources"]
            id, host = node["NodeID"], node["NodeManagerHostname"]
            cpus, gpus, memory = (int(has.get(name, 0)) for name in ("CPU", "GPU", "memory"))
            yield Node(id, host, cpus, gpus, memory, DATA_RESOURCE in has)


class Meters:
    def __init__(self, registry: CollectorRegistry) -> None:
        self.stage_seconds = Histogram(
            "nasion_stage_seconds",
            "Time that an actor spent on one call",
            ["stage"],
            buckets=(0.01, 0.03, 0.1, 0.3, 1, 3, 10, 30, 100, 300, 1000),
            registry=registry,
        )
        self.batch_fill = Histogram(
            "nasion_batch_fill",
            "Tokens in a batch, as a share of the token budget",
            buckets=(0.1, 0.25, 0.5, 0.75, 0.9, 1),
            registry=registry,
        )
        self.batch_jobs = Histogram(
            "nasion_batch_jobs", "Jobs that shared a batch", buckets=(1, 2, 4, 8), registry=registry
        )
        self.retries = Counter(
            "nasion_retries", "Calls made again after a worker died", registry=registry
        )
        self.actors = Gauge("nasion_actors", "Actors that are up", ["kind"], registry=registry)


class Cluster:
    """The actors of one program. They follow Ray's nodes, as those join and leave.

    Parameters
    ----------
    cpu_actors : int, optional
        How many in all. By default there is one for each CPU, up to 16 on a node.
    every_node : bool
        Whether every node reaches the recordings, as in a bucket. Otherwise CPU actors run on the
        nodes that declare the resource ``nasion_data``, or on this node if none does.
    require_data : callable, optional
        Run by each CPU actor before it takes work. It raises a StoreError if it cannot.
    wait_for_gpu : bool
        While the cluster has no GPU, networks wait for one, and do not run on this node's CPU.
    peeks : bool
        Whether to keep actors apart for `RayExecutor.peek`.
    """

    def __init__(
        self,
        cpu_actors: int | None = None,
        *,
        every_node: bool = False,
        require_data: Callable[[], object] | None = None,
        wait_for_gpu: bool = False,
        peeks: bool = False,
    ) -> None:
        import ray

        self._n_cpu_actors, self._every_node, self._peeks = cpu_actors, every_node, peeks
        self._wait_for_gpu, self._require_data = wait_for_gpu, require_data
        self.here: str = ray.get_runtime_context().get_node_id()
        self.cpu_queue, self.peek_queue = TurnQueue[CpuCall](), TurnQueue[CpuCall]()
        self.model_queue = TurnQueue[ModelCall]()
        self.queues = self.cpu_queue, self.peek_queue, self.model_queue
        # These lists are replaced and never changed, so any thread may go through them.
        self.cpu_actors: list[CpuActor] = []
        self.peek_actors: list[CpuActor] = []
        self.model_actors: list[ModelActor] = []
        #: For each recording, the nodes that were sent calls on it, and since when.
        self.copies: LRUCache[str | None, dict[str, float]] = LRUCache(RECORDINGS_KEPT)
        self._without_cuda: set[str] = set()
        self._weights: dict[str, Shared] = {}
        self._weights_lock = threading.Lock()
        self.registry = CollectorRegistry()
        self.meters = Meters(self.registry)
        self.meters.actors.labels("model").set_function(lambda: len(self.models_up))
        self.meters.actors.labels("cpu").set_function(
            lambda: sum(actor.is_up for actor in [*self.cpu_actors, *self.peek_actors])
        )

    def __enter__(self) -> Self:
        on_loop(self._open(self.nodes())).result()
        return self

    def __exit__(self, *_: object) -> None:
        on_loop(self._close()).result()

    @property
    def is_ready(self) -> bool:
        """Whether work on recordings can start at once."""
        can_peek = not self._peeks or any(actor.is_up for actor in self.peek_actors)
        return can_peek and any(actor.is_up for actor in self.cpu_actors)

    @property
    def gpus(self) -> int:
        """The number of GPUs that have not failed their self-test."""
        return sum(actor.gpus for actor in self.model_actors if not actor.fault)

    @property
    def gpu_faults(self) -> list[str]:
        return [f"{actor.name}: {actor.fault}" for actor in self.model_actors if actor.fault]

    @property
    def no_gpu_will_come(self) -> bool:
        return not self.gpus and not self._wait_for_gpu

    @property
    def models_up(self) -> list[ModelActor]:
        return [actor for actor in self.model_actors if actor.is_up]

    def nodes(self) -> list[Node]:
        """Return the nodes that are alive, with only those GPUs that ZUNA runs on."""
        return [replace(x, gpus=0) if x.id in self._without_cuda else x for x in live_nodes()]

    def ignore_gpus_of(self, node: Node) -> None:
        if node.id not in self._without_cuda:
            logger.warning("The GPU that Ray declares on %s is no CUDA card, so is not used.", node)
        self._without_cuda.add(node.id)

    def weights(self, checkpoint: Checkpoint) -> Shared:
        """Put a checkpoint's file in the object store: once, for all GPUs, now and later."""
        import ray

        with self._weights_lock:
            if checkpoint.sha256 not in self._weights:
                content = np.asarray(np.memmap(checkpoint.weights, np.uint8, "r"))
                self._weights[checkpoint.sha256] = Shared(checkpoint.sha256, ray.put(content))
            return self._weights[checkpoint.sha256]

    def tell_nodes(self, stage: str, function: Callable[[], object], seconds: float) -> None:
        """Run a function on each node that works on recordings, and wait for up to `seconds`.

        Ray sends it again until it has run or the node is gone, so a repeat must do no harm.
        """
        import ray

        actors = sorted(self.cpu_actors + self.peek_actors, key=lambda x: (x.is_up, not x.is_busy))
        awaited = []
        for actor in {actor.node.id: actor for actor in actors}.values():  # each node's readiest
            ref = actor.handle.run.options(name=stage, max_task_retries=-1).remote(None, function)
            awaited += [ref] if actor.is_up else []
        if awaited:
            ray.wait(awaited, num_returns=len(awaited), timeout=seconds)

    def ask_nodes(
        self, stage: str, function_for: Callable[[Node], Callable[[], T]], seconds: float
    ) -> dict[Node, T | BaseException]:
        """Return each node's answer or error. All run at once, in processes that then end."""
        import ray

        async def answer(ref: Any) -> T:
            try:
                return await asyncio.wait_for(fetch(ref), seconds)
            except TimeoutError:
                ray.cancel(ref, force=True)
                raise TimeoutError(f"It did not answer within {seconds:g} s.") from None

        async def answers() -> list[T | BaseException]:
            return await asyncio.gather(*map(answer, refs.values()), return_exceptions=True)

        run: Any = ray.remote(max_calls=1, max_retries=0)(lambda function: function())
        refs = {}
        for node in self.nodes():
            # The model actors hold the GPUs, so it reserves none, but it must see them.
            variables = {"env_vars": {HIDE_GPUS: "0" if node.gpus else "1"}}
            task = run.options(name=stage, runtime_env=variables, **on_node(node))
            refs[node] = task.remote(function_for(node))
        return dict(zip(refs, on_loop(answers()).result(), strict=True))

    async def _open(self, nodes: list[Node]) -> None:
        self._place_actors(nodes)
        self._follower = asyncio.create_task(self._follow_nodes())

    async def _close(self) -> None:
        for queue in self.queues:
            queue.close()
        actors: list[Actor] = [*self.cpu_actors, *self.peek_actors, *self.model_actors]
        self._follower.cancel()
        for actor in actors:
            actor.retire()
        await asyncio.wait([self._follower, *(actor.task for actor in actors)])

    async def _follow_nodes(self) -> None:
        while True:
            await asyncio.sleep(NODE_POLL_SECONDS)
            try:
                self._place_actors(await asyncio.to_thread(self.nodes))
            except Exception:
                logger.exception("Could not list the cluster's nodes.")
            for queue in self.queues:  # what an actor may take depends on the others, and on time
                queue.wake()

    def _place_actors(self, nodes: list[Node]) -> None:
        here = [node for node in nodes if node.id == self.here]
        if self._every_node:
            with_data = [node for node in nodes if node.cpus]
        else:
            with_data = [node for node in nodes if node.sees_data] or here
        # A fixed number of actors is shared out in proportion to the nodes' CPUs.
        places = [
            (index, node)
            for node in with_data
            for index in range(self._n_cpu_actors or max(1, min(MAX_CPU_ACTORS, node.cpus)))
        ]
        places.sort(key=lambda place: (place[0] / max(1, place[1].cpus), place[1].id))
        cpu = partial(CpuActor, self, self.cpu_queue, self._require_data)
        self.cpu_actors = _keep_only(self.cpu_actors, cpu, "cpu", places[: self._n_cpu_actors])

        # They do not test the store, so that their callers hear at once if it is down.
        peek = partial(CpuActor, self, self.peek_queue, None)
        places = [
            (index, node)
            for node in (here if self._peeks else [])
            for index in range(1 + min(self._n_cpu_actors or node.cpus, MAX_CPU_ACTORS) // PER_PEEK)
        ]
        self.peek_actors = _keep_only(self.peek_actors, peek, "header", places)

        places = [(index, node) for node in nodes for index in range(node.gpus)]
        on_gpus = bool(places) or self._wait_for_gpu
        self.model_actors = _keep_only(
            self.model_actors,
            partial(ModelActor, self, gpus=int(on_gpus)),
            "model gpu" if on_gpus else "model cpu",
            places if on_gpus else [(0, node) for node in here],
        )


def _keep_only(
    actors: list[A], make: Callable[[Node, str], A], kind: str, places: list[tuple[int, Node]]
) -> list[A]:
    """Return an actor for each place, a number on a node: make the missing, and end all others."""
    wanted = {f"nasion {kind} {index} on {node}": node for index, node in places}
    kept = {x.name: x for x in actors if x.name in wanted and not x.task.done()}
    for actor in actors:
        if actor.name not in kept:
            actor.retire()
    return [*kept.values(), *(make(x, name) for name, x in wanted.items() if name not in kept)]


class RayExecutor(Executor):
    """One job's use of a cluster. Batches pass from actor to actor through the object store.

    Parameters
    ----------
    job : str
        Calls with the same `job` wait in one line, and the lines take turns.
    model : str
        Shown in the names of the calls, on Ray's dashboard.
    recording : str, optional
        Names what the calls read, where each node must fetch its own copy of it.
    waits_for_store : bool
        Whether a call is made again until a store that is down is back. Otherwise it raises the
        StoreError, as it must for someone who is waiting for an answer.
    """

    def __init__(
        self,
        cluster: Cluster,
        job: str,
        model: str = "",
        recording: str | None = None,
        progress: Progress | None = None,
        waits_for_store: bool = True,
    ) -> None:
        super().__init__(progress)
        self._waits_for_store = waits_for_store
        self._cluster, self._job, self._model, self._recording = cluster, job, model, recording
        self._canceled = asyncio.Event()

    def call(self, stage: str, function: Callable[..., T], *args: Any, long: bool = False) -> T:
        """A `long` call leaves one actor free for other jobs."""
        return self.submit(stage, function, *args, long=long).result()

    def submit(
        self, stage: str, function: Callable[..., T], *args: Any, long: bool = False
    ) -> Future[T]:
        """Start a `call`, and return at once. Its failure harms no other call."""
        return on_loop(self._retry(lambda _: self._on_cpu(stage, function, *args, long=long)))

    def peek(self, stage: str, function: Callable[..., T], *args: Any) -> T:
        """Make a short call for someone who is waiting: apart from the jobs, however busy."""
        call = CpuCall(self._job, self._canceled, stage, function, args)
        return on_loop(self._retry(lambda _: self._cluster.peek_queue.ask(call))).result()

    def load(self, network: Network) -> Network:
        for actor in self._cluster.models_up:  # so that a job need not wait for a running batch
            if loaded := actor.loaded.get(network.key):
                return replace(network, precision=loaded.precision)
        call = ModelCall(self._job, self._canceled, "load", Inference(network))
        precision = on_loop(self._retry(lambda _: self._cluster.model_queue.ask(call))).result()
        return replace(network, precision=precision)

    def run_segments(self, tasks: list[Task]) -> Iterator[None]:
        waiting, running = deque(tasks), set[Future[None]]()
        share = cache(_share)
        try:
            while waiting or running:
                while waiting and len(running) < self._segments_in_flight():
                    task = waiting.popleft()
                    attempt = partial(self._run_segment, task, share(task.work))
                    running.add(on_loop(self._retry(attempt)))
                done, running = wait(running, return_when=FIRST_COMPLETED)
                for future in done:
                    yield future.result()
        except BaseException:
            self.cancel()
            wait(running)  # the job's files may be deleted next, so no actor may still write them
            raise

    def cancel(self) -> None:
        def cancel() -> None:
            self._canceled.set()
            for queue in self._cluster.queues:
                queue.drop_canceled()

        _event_loop().call_soon_threadsafe(cancel)

    def _segments_in_flight(self) -> int:
        """Enough to keep every actor busy. It grows as nodes join."""
        return len(self._cluster.cpu_actors) + (2 * BATCH_SHARE * self._cluster.gpus or 2)

    async def _run_segment(self, task: Task, function: Shared, is_repeat: bool) -> None:
        workspace, work, number = task
        if is_repeat and await asyncio.to_thread(workspace.has, work.series, number):
            return  # its actor died just after storing it
        save = partial(workspace.save, work.series, number)
        tokens, batch, finish = await self._on_cpu(
            "prepare", prepare_segment, function, work.segments[number], save, returns=3
        )
        if tokens is None:
            return
        assert work.inference
        mates = None if is_repeat else work.inference.batch_key
        outputs = await self._cluster.model_queue.ask(
            ModelCall(self._job, self._canceled, "infer", work.inference, batch, tokens, mates)
        )
        # It reads no recording, so any node will do.
        await self._on_cpu("finish", finish_segment, finish, outputs, save, recording=None)

    def _on_cpu(
        self, stage: str, function: Callable[..., Any], *args: Any, **needs: Any
    ) -> Awaitable[Any]:
        needs = {"model": self._model, "recording": self._recording} | needs
        call = CpuCall(self._job, self._canceled, stage, function, args, **needs)
        return self._cluster.cpu_queue.ask(call)

    async def _retry(self, attempt: Callable[[bool], Awaitable[T]]) -> T:
        """Make an attempt, which is told whether it is a repeat, until no worker dies under it.

        Ray's own retries send the same call to the same actor. They cannot move it off a node that
        died, or take it out of a batch with the job that was to blame.
        """
        deaths, is_repeat = 0, False
        while deaths < MAX_DEATHS:
            try:
                return await attempt(is_repeat)
            except WorkerLost:
                if self._canceled.is_set():  # its process was killed for that
                    raise Canceled from None
                self._cluster.meters.retries.inc()
                deaths += 1
            except StoreError:
                if not self._waits_for_store:
                    raise
                with suppress(TimeoutError):  # after a cancel, the queue refuses the next attempt
                    await asyncio.wait_for(self._canceled.wait(), STORE_PAUSE_SECONDS)
            is_repeat = True
        raise WorkerLost(
            f"A worker died {MAX_DEATHS} times on the same part of this recording, most often for "
            "lack of memory. See the server's log, add memory, or send fewer channels."
        )


def _share(work: Work) -> Shared:
    """Ray would hand an actor read-only arrays, so the function travels as a pickle."""
    import ray

    return Shared(work.key, ray.put(pickle.dumps(work.function)))
