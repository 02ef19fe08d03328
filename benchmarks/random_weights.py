"""Random checkpoints and windows. They show arithmetic and speed; their output is not EEG."""

import json
from pathlib import Path

from safetensors.torch import save_file

from nasion.zuna.checkpoint import CONFIG, WEIGHTS, Config, Version
from nasion.zuna.selftest import random_tensors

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
    tensors = random_tensors(Config.parse(model), version, seed)
    folder = Path(folder)
    folder.mkdir(parents=True, exist_ok=True)
    save_file(tensors, folder / WEIGHTS)
    (folder / CONFIG).write_text(json.dumps({"model": model}, indent=2))
    return folder
