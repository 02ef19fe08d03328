"""A `Cluster` of threads, for tests of scheduling that need no Ray."""

import threading
from concurrent.futures import Future, InvalidStateError, wait
from contextlib import suppress

from nasion.engine.cluster.base import Node
from nasion.engine.workers import Canceled, WorkerLost

HEAD = Node("head", cpus=2)


def settle(future, outcome):
    with suppress(InvalidStateError):
        failed = isinstance(outcome, BaseException)
        future.set_exception(outcome) if failed else future.set_result(outcome)


class FakeActor:
    def __init__(self, body, name, node, gpus):
        self.body, self.name, self.node, self.gpus = body, name, node, gpus
        self.alive, self.calls, self._refs = True, [], []

    def call(self, method, *args, name, returns=1):
        refs = [Future() for _ in range(returns)]
        self._refs += refs
        self.calls += [name] if name else []

        def run():
            try:
                values = [arg.result() if isinstance(arg, Future) else arg for arg in args]
                value = getattr(self.body, method)(*values)
                outcomes = value if returns > 1 else [value]
            except Exception as error:
                outcomes = [error] * returns
            for ref, outcome in zip(refs, outcomes, strict=True):
                settle(ref, outcome)

        threading.Thread(target=run, daemon=True).start() if self.alive else self.kill()
        return refs

    def kill(self):
        self.alive = False
        for ref in self._refs:
            settle(ref, WorkerLost())


class FakeCluster:
    """`bodies` puts a test's own class in place of an actor's."""

    here, dashboard = HEAD.id, None

    def __init__(self, *others, bodies=None):
        self.members, self.bodies = [HEAD, *others], bodies or {}
        self.actors, self.stored = [], []

    def nodes(self):
        return list(self.members)

    def start(self, actor, *args, name, node, gpus=0):
        self.actors.append(FakeActor(self.bodies.get(actor, actor)(*args), name, node, gpus))
        return self.actors[-1]

    def put(self, value):
        self.stored.append(value)
        settle(ref := Future(), value)
        return ref

    def done(self, ref, timeout):
        return bool(wait([ref], timeout).done)

    def get(self, ref):
        return ref.result()

    def cancel(self, ref):
        settle(ref, Canceled())

    def alive(self, word):
        return [actor for actor in self.actors if actor.alive and word in actor.name]

    def lose(self, node):
        self.members.remove(node)
        for actor in self.actors:
            if actor.node == node.id:
                actor.kill()
