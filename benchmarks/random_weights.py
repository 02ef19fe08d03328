"""Random checkpoints and windows. They show arithmetic and speed; their output is not EEG."""

import json
import math
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import save_file

from nasion.zuna.checkpoint import CONFIG, WEIGHTS
from nasion.zuna.config import Config, Version
from nasion.zuna.network import Network
from nasion.zuna.runner import Window

SLOTS = 40  # tokens of one channel in 5 s
SIZES = {
    "tiny": {"dim": 48, "n_layers": 2, "head_dim": 16},
    "full": {"dim": 1024, "n_layers": 16, "head_dim": 64},
}


def settings(version: Version, size: str) -> dict[str, object]:
    return {
        **SIZES[size],
        "input_dim": 32,
        "encoder_input_dim": 32,
        "encoder_output_dim": 32,
        "stft_global_sigma": 0.1,
        "max_seqlen": 50 if version == "zuna1" else 256,
        "encoder_sliding_window": 65536,
        "sliding_window": 65536,
        "xattn_sliding_window": 65536,
        # Upstream, which loads these checkpoints as our peer, has other defaults for the rest.
        "encoder_latent_downsample_factor": 1,
        "rope_dim": 4,
        "ape_dim": 0,
        "tok_idx_type": "{x,y,z,tc}",
        "num_fine_time_pts": 32,
        "register_tok_idx": "mean_all",
        "dropout_vec_type": "zeros",
    }


def write_checkpoint(
    folder: str | Path, version: Version = "zuna1.1", size: str = "tiny", seed: int = 0
) -> Path:
    """Write the two files of a checkpoint into `folder`, and return it. "full" takes 1.5 GB."""
    model = settings(version, size)
    with torch.device("meta"):
        wanted = Network(Config.parse(model), version).state_dict()
    generator = torch.Generator().manual_seed(seed)
    tensors = {
        f"model.{name}": _scaled(name, torch.randn(like.shape, generator=generator))
        for name, like in wanted.items()
    }
    folder = Path(folder)
    folder.mkdir(parents=True, exist_ok=True)
    save_file(tensors, folder / WEIGHTS)
    (folder / CONFIG).write_text(json.dumps({"model": model}, indent=2))
    return folder


def _scaled(name: str, values: torch.Tensor) -> torch.Tensor:
    """Keep activations near 1 and velocities near the signal's size, as training would."""
    if values.ndim == 1:
        return 0.1 * values + ("norm" in name)  # gains lie round 1, biases round 0
    scale = 0.1 if name == "decoder.output.weight" or "norm" in name else 1.0
    return values.mul_(scale / math.sqrt(values.shape[1]))


def random_window(channels: int, seed: int = 0) -> Window:
    """5 s of noise in the place of EEG, with the first channel blanked."""
    rng = np.random.default_rng(seed)
    places = rng.integers(10, 40, (channels, 3)).repeat(SLOTS, axis=0)
    tok_idx = np.column_stack([places, np.tile(np.arange(SLOTS), channels)]).astype(np.int32)
    tokens, noise = rng.standard_normal((2, channels * SLOTS, 32), np.float32)
    tokens[:SLOTS] = 0
    return Window(0.1 * tokens, tok_idx, noise)


def distance(result: np.ndarray, expected: np.ndarray) -> float:
    return float(np.linalg.norm(result - expected) / np.linalg.norm(expected))
