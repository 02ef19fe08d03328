"""Runs inside upstream's environment: time its `sample`, set up as its own inference sets it up."""

import json
import os
import sys
import time
from pathlib import Path
from unittest import mock

import numpy as np
import torch
from safetensors.torch import load_file


def now() -> float:
    """Every contender's clock. One thread goes by CPU time, which other programs do not inflate."""
    if torch.cuda.is_available():
        torch.cuda.synchronize()
    elif torch.get_num_threads() == 1:
        return time.process_time()
    return time.perf_counter()


def report(start: float) -> None:
    print("seconds", now() - start, flush=True)
    if not sys.stdin.readline():
        sys.exit(1)  # nobody is waiting any more


def load(checkpoint: Path, device: str) -> torch.nn.Module:
    if device == "cpu":  # upstream compiles on a GPU only
        os.environ.update(TORCH_COMPILE_DISABLE="1", TORCHDYNAMO_DISABLE="1")
    from apps.AY2latent_bci.transformer import DecoderTransformerArgs, EncoderDecoder
    from lingua.args import dataclass_from_dict

    settings = json.loads((checkpoint / "config.json").read_text())["model"]
    model = EncoderDecoder(dataclass_from_dict(DecoderTransformerArgs, settings))
    stored = load_file(checkpoint / "model-00001-of-00001.safetensors")
    model.load_state_dict({name.removeprefix("model."): value for name, value in stored.items()})
    model.to(device).eval()
    if device == "cuda":
        model.sample, model.encoder = torch.compile(model.sample), torch.compile(model.encoder)
    return model


@torch.no_grad()
def main(checkpoint: str, folder: str, steps: str, mode: str) -> None:
    device = "cuda" if torch.cuda.is_available() else "cpu"
    model = load(Path(checkpoint), device)
    given = {name: torch.from_numpy(array) for name, array in np.load(f"{folder}/in.npz").items()}
    tokens, noise = given["tokens"][None].to(device), given["noise"][None].to(device)
    inputs = tokens, given["lengths"].to(device), given["tok_idx"][None].long(), int(steps)

    with mock.patch("torch.randn_like", lambda *_, **__: noise):  # it takes no noise from outside
        if mode == "whole":
            model.sample(*inputs)
            start = now()
            sample, _ = model.sample(*inputs)
            report(start)
        else:
            starts = []
            for part in (model.encoder, model.decoder):
                part.register_forward_pre_hook(lambda *_: starts.append(now()))
                part.register_forward_hook(lambda *_: report(starts.pop()))
            sample, _ = model.sample(*inputs)
    np.save(f"{folder}/out.npy", sample[0].cpu().numpy())


if __name__ == "__main__":
    main(*sys.argv[1:])
