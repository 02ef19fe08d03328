"""The infer stage: run batches of windows, of any jobs and montages, through one model."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from nasion.jobs import Sampling
from nasion.zuna.filters import SFREQ
from nasion.zuna.inference import matrices

if TYPE_CHECKING:
    from nasion.zuna.runner import Runner


def infer(
    runner: "Runner",
    batches: Sequence[pa.RecordBatch],
    seeds: Sequence[int],
    sampling: Sampling | None,
    interrupt: Callable[[], object] | None = None,
) -> list[list[np.ndarray]]:
    """Return, for each batch, its windows' samples or latents."""
    from nasion.zuna.runner import Window  # imports torch, which only a model's process needs

    windows = [
        Window(tokens, tok_idx, draw_noise(seed, onset, tokens.shape) if sampling else None)
        for batch, seed in zip(batches, seeds, strict=True)
        for tokens, tok_idx, onset in zip(
            matrices(batch, "eeg_tokens"),
            matrices(batch, "tok_idx"),
            batch["onset"].to_pylist(),
            strict=True,
        )
    ]
    settings = sampling._asdict() if sampling else {}
    outputs = iter(runner.run(windows, interrupt=interrupt, **settings))
    return [[next(outputs) for _ in range(len(batch))] for batch in batches]


def draw_noise(seed: int, onset: float, shape: tuple[int, ...]) -> np.ndarray:
    """A window's noise depends on the seed and its onset alone, whatever device runs it."""
    sample = round(onset * SFREQ) % 2**64  # a delayed channel's first window starts before 0
    return np.random.default_rng([seed, sample]).standard_normal(shape, np.float32)
