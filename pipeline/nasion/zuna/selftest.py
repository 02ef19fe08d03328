"""A GPU proves itself before it takes work: a tiny random network must give the CPU's result."""

import math
from functools import cache
from pathlib import Path

import numpy as np
import safetensors.torch
import torch
from torch import Tensor

from nasion.zuna import devices
from nasion.zuna.checkpoint import Checkpoint, Config, Version
from nasion.zuna.kernels import settle_precision
from nasion.zuna.model import Zuna
from nasion.zuna.network import EncoderDecoder

GPU = "cuda"

# Of ‖difference‖ / ‖result‖: a few times what rounding gives, with TF32 too. A fault gives about 1.
TOLERANCE = {"float32": 0.005, "bfloat16": 0.05, "int8": 0.25}

TINY = Config(
    dim=64,
    n_layers=2,
    n_heads=2,
    head_dim=64,  # as published, so that the same attention kernels run
    input_dim=32,
    encoder_input_dim=32,
    encoder_output_dim=32,
    stft_global_sigma=0.1,
    max_seqlen=50,
    encoder_sliding_window=1024,
    sliding_window=1024,
    xattn_sliding_window=1024,
)


def proven_device(gpu_declared: bool = False) -> str:
    """Where ZUNA runs: on the GPU if there is one or one is declared, and otherwise on the CPU.

    A GPU that fails is a ModelError with the cause and the way out, never a reason to use the CPU.
    """
    if not (gpu_declared or devices.has_gpu()):
        return "cpu"
    prove(GPU)
    return GPU


@cache  # a failure is not kept: memory may be free the next time
def prove(device: str) -> dict[str, float]:
    """The distance from the CPU's result in each precision that "auto" or a fallback may pick."""
    weights = np.frombuffer(safetensors.torch.save(random_tensors(TINY, "zuna1.1")), np.uint8)
    checkpoint = Checkpoint("zuna1.1", TINY, Path("the self-test"), "")
    expected = probe(Zuna(checkpoint, "cpu", "float32", weights))
    distances = {}
    for precision in sorted({"float32", settle_precision("auto", devices.usable_device(device))}):
        try:
            with devices.explaining(device):
                result = probe(Zuna(checkpoint, device, precision, weights))
        except devices.FAILURES as error:
            cause = f"It failed its self-test: see nasion doctor. {devices.quoted(error)}"
            raise devices.refusal(device, cause) from error
        distances[precision] = distance(result, expected)
        if not distances[precision] <= TOLERANCE[precision]:
            raise devices.refusal(
                device,
                f"It computes wrong results, {distances[precision]:.0%} away from the CPU's in "
                f"{precision}: update the driver, or use another GPU.",
            )
    return distances


def probe(model: Zuna) -> Tensor:
    """Latents of two equal windows and samples of two unequal ones, on one scale, from a seed."""
    generator, sigma = torch.Generator().manual_seed(0), model.config.stft_global_sigma
    tokens, noise = sigma * torch.randn(2, 80, model.config.input_dim, generator=generator)
    tok_idx = torch.randint(model.config.max_seqlen, (80, 4), generator=generator)
    latents = model.encode(tokens, tok_idx, [40, 40])
    samples = model.sample(tokens, tok_idx, [56, 24], noise=noise, steps=3)
    return torch.cat([latents.flatten(), samples.flatten() / sigma]).cpu()


def distance(result: Tensor | np.ndarray, expected: Tensor | np.ndarray) -> float:
    return float(np.linalg.norm(result - expected) / np.linalg.norm(expected))


def random_tensors(config: Config, version: Version, seed: int = 0) -> dict[str, Tensor]:
    """Weights that keep activations near 1 and velocities near the signal's size, as trained."""
    with torch.device("meta"):
        wanted = EncoderDecoder(config, version).state_dict()
    generator, tensors = torch.Generator().manual_seed(seed), {}
    for name, like in wanted.items():
        values = torch.randn(like.shape, generator=generator)
        if values.ndim == 1:
            values = 0.1 * values + ("norm" in name)  # gains lie round 1, biases round 0
        else:
            scale = 0.1 if name == "decoder.output.weight" or "norm" in name else 1.0
            values.mul_(scale / math.sqrt(values.shape[1]))
        tensors[f"model.{name}"] = values
    return tensors
