"""Functions for the tests of the Ray executor. Ray's workers import them from here."""

import os
import signal
import time

import numpy as np
import pyarrow as pa

from nasion.errors import InputError, StoreError
from nasion.executors import Pending


def refuse(*_):
    raise InputError("no")


def crash(folder):
    """End as a reader does that crashes, and leave a file to be counted."""
    (folder / str(os.getpid())).touch()
    os.kill(os.getpid(), signal.SIGKILL)


def hang(folder):
    """Say which process has been entered, and never return."""
    (folder / str(os.getpid())).touch()
    time.sleep(3600)


def require(path):
    if not path.exists():
        raise StoreError("The store is down.")
    return path.name


def node_id():
    import ray

    return ray.get_runtime_context().get_node_id()


def variable(name):
    return os.environ.get(name)


def slow_segment(number):
    time.sleep(0.2)
    return pa.record_batch({"number": [number], "node": [node_id()]})


def window_segment(seed):
    """One window of random tokens, which waits for a network."""
    tokens = np.random.default_rng(seed).standard_normal((40, 32), np.float32) / 10
    columns = {"eeg_tokens": tokens, "tok_idx": np.zeros((40, 4), np.int32)}
    lists = {
        name: pa.ListArray.from_arrays(
            [0, len(x)], pa.FixedSizeListArray.from_arrays(x.ravel(), x.shape[1])
        )
        for name, x in columns.items()
    }
    return Pending(pa.record_batch(lists | {"onset": [5.0 * seed], "s": [40]}), as_batch)


def as_batch(outputs):
    return pa.record_batch({"value": outputs[0].ravel()})
