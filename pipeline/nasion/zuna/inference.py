"""Run Arrow batches of windows, of any jobs and montages, through one network.

This is all that an executor needs of ZUNA. Importing it does not import torch.
"""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np
import pyarrow as pa

from nasion.errors import ModelError
from nasion.zuna.checkpoint import Checkpoint
from nasion.zuna.recipes import SFREQ, TOKEN

if TYPE_CHECKING:
    from nasion.zuna.runner import Runner

# A batch has one row for each window. Its columns are named as in a table of windows.
TOKENS_TYPE = pa.list_(pa.list_(pa.float32(), TOKEN))
TOK_IDX_TYPE = pa.list_(pa.list_(pa.int32(), 4))


@dataclass(frozen=True)
class Network:
    """A set of weights, and the arithmetic to run them in. It is small enough to send."""

    name: str
    checkpoint: Checkpoint
    precision: str = "auto"

    @property
    def sha256(self) -> str:
        return self.checkpoint.sha256

    @property
    def key(self) -> tuple[str, str]:
        """Networks with equal keys compute the same, so a process loads only one of them."""
        return self.sha256, self.precision

    def resolved(self) -> Self:
        """Replace the precision "auto" with what it means on this machine."""
        from nasion.zuna.runner import resolve_precision

        return replace(self, precision=resolve_precision(self.precision))

    def load(self, weights: np.ndarray | None = None) -> "Runner":
        """Load it in this process. `weights` are the file's bytes, on a node without the file."""
        from nasion.zuna.runner import Runner

        return Runner(self.checkpoint, self.precision, weights)


class DiffusionSettings(NamedTuple):
    steps: int
    sampler: str


class Inference(NamedTuple):
    """What a network is to do with a job's windows. Without `diffusion` it only encodes them.

    The sampler starts from the noise of a `seed`, or with None from zeros.
    """

    network: Network
    diffusion: DiffusionSettings | None = None
    seed: int | None = None

    @classmethod
    def of_mean(cls, network: Network) -> Self:
        """Ask for the mean of all the network's draws, which takes one pass through its decoder.

        ZUNA is trained on z = (1 − t) signal + t noise to predict the velocity noise − signal, with
        a squared error. At t = 1, z is the noise alone, so the best velocity is z − E[signal |
        latents]. One whole Euler step from there, z − velocity, lands on that mean from any z.
        """
        return cls(network, DiffusionSettings(1, "euler"))

    @property
    def batch_key(self) -> Hashable:
        """Windows with equal keys may share a batch, whichever jobs they belong to."""
        return self.network.key, self.diffusion


def batch_size(batch: pa.RecordBatch) -> int:
    """Return the number of tokens in a batch, which is the unit of a runner's budget."""
    return int(batch["s"].to_numpy().sum())


def infer(
    runner: "Runner",
    inferences: Sequence[Inference],
    batches: Sequence[pa.RecordBatch],
    interrupt: Callable[[], object] | None = None,
) -> list[list[np.ndarray]]:
    """Return, for each batch, its windows' samples or latents.

    There is one inference for each batch, and all have the same `batch_key`. `interrupt` is
    called between the network's steps, and cancels by raising.
    """
    from nasion.zuna.runner import Window

    diffusion = inferences[0].diffusion
    windows = [
        Window(tokens, tok_idx, _start(one.seed, onset, tok_idx) if diffusion else None)
        for batch, one in zip(batches, inferences, strict=True)
        for tokens, tok_idx, onset in zip(
            matrices(batch, "eeg_tokens"),
            matrices(batch, "tok_idx"),
            batch["onset"].to_pylist(),
            strict=True,
        )
    ]
    settings = diffusion._asdict() if diffusion else {}
    outputs = iter(runner.run(windows, interrupt=interrupt, **settings))
    return [[next(outputs) for _ in range(len(batch))] for batch in batches]


def require_finite(outputs: Sequence[np.ndarray], model: str) -> None:
    """Each job checks its own outputs, so that its batch mates do not fail with it."""
    if not all(np.isfinite(output).all() for output in outputs):
        raise ModelError(f"{model} gave values that are not finite: check its weights.")


def _start(seed: int | None, onset: float, tok_idx: np.ndarray) -> np.ndarray:
    """Return the sampler's starting point for a window: zeros, or standard normal noise.

    A token's noise depends on the seed, its channel and its time alone, whatever device runs it.
    So two windows draw much the same where they overlap, and fading between them loses no power.
    """
    start, steps = np.zeros((len(tok_idx), TOKEN), np.float32), tok_idx[:, 3]
    if seed is None:
        return start
    for step in np.unique(steps).tolist():
        # A delayed channel's first window starts before 0.
        sample, rows = (round(onset * SFREQ) + step * TOKEN) % 2**64, steps == step
        generator = np.random.default_rng([seed, sample])
        start[rows] = generator.standard_normal((rows.sum(), TOKEN), np.float32)
    return start


def to_column(values: Sequence[Any], kind: pa.DataType) -> pa.Array:
    """Build a column from rows that may be NumPy arrays, of one dimension or two."""
    if not values or not isinstance(values[0], np.ndarray):
        return pa.array(values, kind)
    joined = np.concatenate(values)
    flat = pa.array(joined.ravel())
    items = pa.FixedSizeListArray.from_arrays(flat, joined.shape[1]) if joined.ndim == 2 else flat
    offsets = np.cumsum([0, *map(len, values)], dtype=np.int32)
    return pa.ListArray.from_arrays(offsets, items).cast(kind)


def matrices(batch: pa.RecordBatch, column: str) -> list[np.ndarray]:
    """Return each row of a column of vectors as a read-only [rows, width] view, with no copy."""
    lists = batch[column]
    joined = lists.values.flatten().to_numpy().reshape(-1, lists.type.value_type.list_size)
    bounds = lists.offsets.to_numpy()
    return [joined[start:stop] for start, stop in pairwise(bounds)]
