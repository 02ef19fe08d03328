"""Own a device, and run windows of any sizes on it in batches that fit."""

import logging
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch

from nasion.errors import ModelError
from nasion.zuna.checkpoint import Checkpoint, Config
from nasion.zuna.devices import explaining, out_of_memory
from nasion.zuna.kernels import settle_precision
from nasion.zuna.model import Zuna
from nasion.zuna.selftest import proven_device

logger = logging.getLogger(__name__)

CPU_BUDGET = 2048  # larger batches make the products no faster, and fall out of the cache
GPU_BUDGET = 65536
SLOTS = 40  # tokens of one channel in 5 s


class Window(NamedTuple):
    tokens: np.ndarray  # float32 [S, 32]
    tok_idx: np.ndarray  # int32 [S, 4]
    noise: np.ndarray | None = None  # standard normal [S, 32]; None asks for the latents


def resolve_precision(precision: str) -> str:
    """What `precision` means on this machine. Only "auto" changes."""
    return settle_precision(precision, torch.device(proven_device()))


def gpu_budget(config: Config, free_bytes: int) -> int:
    """Tokens whose activations fill half of the free memory."""
    # The peak is the encoder's feed-forward: two rows a token, of float32 at worst.
    per_token = 2 * 4 * (4 * config.hidden_dim + 4 * config.dim)
    return max(1, min(GPU_BUDGET, free_bytes // 2 // per_token))


class Runner:
    """`weights`, if given, holds the bytes of the checkpoint's file, which is then not opened."""

    def __init__(
        self, checkpoint: Checkpoint, precision: str = "auto", weights: np.ndarray | None = None
    ) -> None:
        self.device = proven_device()
        self.model = Zuna(checkpoint, self.device, precision, weights)
        self.precision = self.model.precision
        self.token_budget = CPU_BUDGET
        if self.device == "cuda":
            torch.cuda.empty_cache()
            self.token_budget = gpu_budget(checkpoint.config, torch.cuda.mem_get_info()[0])

    def warm(self) -> None:
        """Prepare the kernels, so that the first job does not wait for them."""
        if self.device == "cuda":  # a CPU gains less, and waits until a job is long enough
            self.model.compile()
        signals = [np.zeros((n, self.model.config.input_dim), np.float32) for n in (40, 80)]
        self.run([Window(x, np.zeros((len(x), 4), np.int32), x) for x in signals], steps=1)

    def run(
        self,
        windows: Sequence[Window],
        steps: int = 50,
        sampler: str = "euler",
        interrupt: Callable[[], object] | None = None,
    ) -> list[np.ndarray]:
        """Each window's sample [S, 32] or, if none has noise, its latents [S, E].

        `interrupt` is called before each batch and each step, and cancels by raising.
        """
        if len({window.noise is None for window in windows}) > 1:
            raise ValueError("Give noise for all windows of a call, or for none.")
        results: list[np.ndarray] = []
        while len(results) < len(windows):
            if interrupt:
                interrupt()
            batch = self._next_batch(windows, len(results))
            with explaining(self.device):
                try:
                    results += self._run_batch(batch, steps, sampler, interrupt)
                except (MemoryError, RuntimeError) as error:
                    if not out_of_memory(error):
                        raise
                    self._shrink(batch)
        return results

    def _next_batch(self, windows: Sequence[Window], start: int) -> Sequence[Window]:
        """As many as fit the budget, and at least one."""
        size = len(windows[start].tokens)
        for stop in range(start + 1, len(windows)):
            size += len(windows[stop].tokens)
            if size > self.token_budget:
                return windows[start:stop]
        return windows[start:]

    def _run_batch(
        self,
        batch: Sequence[Window],
        steps: int,
        sampler: str,
        interrupt: Callable[[], object] | None,
    ) -> list[np.ndarray]:
        lengths = [len(window.tokens) for window in batch]
        tokens = np.concatenate([window.tokens for window in batch])
        tok_idx = np.concatenate([window.tok_idx for window in batch])
        if noises := [window.noise for window in batch if window.noise is not None]:
            noise = self.model.config.stft_global_sigma * np.concatenate(noises)
            result = self.model.sample(
                tokens,
                tok_idx,
                lengths,
                noise=noise,
                steps=steps,
                sampler=sampler,
                interrupt=interrupt,
            )
        else:
            result = self.model.encode(tokens, tok_idx, lengths)
        return [part.numpy() for part in result.cpu().split(lengths)]

    def _shrink(self, batch: Sequence[Window]) -> None:
        size = sum(len(window.tokens) for window in batch)
        if len(batch) == 1:
            raise ModelError(
                f"A window of {size} tokens does not fit in the memory of the {self.device} "
                "device: free some memory, exclude channels, or use kriging."
            ) from None
        self.token_budget = size // 2
        logger.warning("Out of memory at %d tokens: going on with %d.", size, self.token_budget)


def random_window(channels: int, seed: int = 0) -> Window:
    """5 s of noise in the place of EEG, with the first channel blanked."""
    rng = np.random.default_rng(seed)
    places = rng.integers(10, 40, (channels, 3)).repeat(SLOTS, axis=0)
    tok_idx = np.column_stack([places, np.tile(np.arange(SLOTS), channels)]).astype(np.int32)
    tokens, noise = rng.standard_normal((2, channels * SLOTS, 32), np.float32)
    tokens[:SLOTS] = 0
    return Window(0.1 * tokens, tok_idx, noise)
