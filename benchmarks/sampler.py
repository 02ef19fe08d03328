"""How near each sampler lands to 200 Euler steps, for the same number of decoder passes."""

from collections.abc import Callable
from tempfile import TemporaryDirectory

import numpy as np
import torch

from benchmarks.random_weights import write_checkpoint
from nasion import zuna
from nasion.zuna.model import SAMPLERS
from nasion.zuna.runner import random_window
from nasion.zuna.selftest import distance

PASSES = (5, 10, 20, 50)
SIGMA = 0.1

Flow = Callable[[str, int], np.ndarray]  # from a sampler's name and its steps to the sample


def random_network() -> Flow:
    with TemporaryDirectory() as folder:
        network = zuna.load(write_checkpoint(folder))
    tokens, tok_idx, noise = random_window(2)
    return lambda sampler, steps: network.sample(
        tokens, tok_idx, [len(tokens)], noise=SIGMA * noise, steps=steps, sampler=sampler
    ).numpy()


def gaussian(unknown: float) -> Flow:
    """The velocity that perfect training would learn, were EEG Gaussian with a 1/f amplitude.

    `unknown` is the share of the signal's deviation that the latents leave open. Unlike a random
    network's, this flow bends sharply near t = 0.
    """
    known, noise = torch.randn(2, 80, 32, generator=torch.Generator().manual_seed(0)) * SIGMA
    mean = known * (1 - unknown**2) ** 0.5
    spectrum = torch.arange(1.0, 33.0) ** -2
    variance = (unknown * SIGMA) ** 2 * spectrum / spectrum.mean()

    def velocity(z: torch.Tensor, t: float) -> torch.Tensor:
        slope = (t * SIGMA**2 - (1 - t) * variance) / ((t * SIGMA) ** 2 + (1 - t) ** 2 * variance)
        return slope * (z - (1 - t) * mean) - mean

    return lambda sampler, steps: SAMPLERS[sampler](velocity, noise, steps).numpy()


def main() -> None:
    flows = {"tiny random network": random_network()}
    flows |= {f"Gaussian, {share:.0%} unknown": gaussian(share) for share in (0.04, 0.3, 1)}
    print("| Flow | Sampler |", " | ".join(f"{n} passes" for n in PASSES), "|")
    print("|---|---|" + "--:|" * len(PASSES))
    for name, flow in flows.items():
        reference = flow("euler", 200)
        for sampler in SAMPLERS:
            cells = (f"{distance(flow(sampler, n), reference):.2%}" for n in PASSES)
            print(f"| {name} | `{sampler}` |", " | ".join(cells), "|")


if __name__ == "__main__":
    main()
