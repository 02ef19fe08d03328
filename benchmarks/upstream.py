"""Zyphra's own `zuna` package as a peer, in a virtual environment and a process of its own."""

import os
import subprocess
import sys
from collections.abc import Generator
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch

from nasion.zuna.runner import Window

NAME = "upstream zuna 1.1.6"
VENV = Path(__file__).parents[1] / ".venv-upstream"
WORKER = Path(__file__).with_name("upstream_worker.py")

# Yields the seconds that each stage took, and returns the sample.
Stages = Generator[float, None, np.ndarray]


def install() -> bool:
    """Make the environment, with our torch, unless it is there. False if that cannot be done."""
    packages = ["zuna==1.1.6", f"torch=={torch.__version__.partition('+')[0]}"]
    pip = [VENV / "bin/python", "-m", "pip", "install", "--quiet", "--retries=0", *packages]
    try:
        if not VENV.exists():
            subprocess.run([sys.executable, "-m", "venv", VENV], check=True)
        subprocess.run(pip, check=True, capture_output=True)  # no request if all is installed
    except subprocess.CalledProcessError:
        print(f"{NAME} is left out: {' '.join(map(str, pip))} failed.")
        return False
    return True


def stages(checkpoint: Path, windows: list[Window], steps: int, whole: bool = False) -> Stages:
    """The encoder and then each decoder step; or, if `whole`, one call after one to warm up.

    The process rests between stages, so that others can be timed in turn with it.
    """
    threads = str(torch.get_num_threads())
    quiet = {"HF_HUB_OFFLINE": "1", "WANDB_MODE": "disabled", "PYTHONWARNINGS": "ignore"}
    env = os.environ | quiet | {"OMP_NUM_THREADS": threads, "MKL_NUM_THREADS": threads}
    with TemporaryDirectory() as name:
        folder = Path(name)
        tokens, tok_idx, noise = (np.concatenate(part) for part in zip(*windows, strict=True))
        lengths = [len(window.tokens) for window in windows]
        np.savez(folder / "in.npz", tokens=tokens, tok_idx=tok_idx, noise=noise, lengths=lengths)
        mode = "whole" if whole else "stages"
        command = [VENV / "bin/python", "-P", WORKER, checkpoint, folder, str(steps), mode]
        pipe = subprocess.PIPE
        with subprocess.Popen(command, env=env, stdin=pipe, stdout=pipe, text=True) as worker:
            for line in worker.stdout:
                if line.startswith("seconds "):
                    yield float(line.split()[1])
                    print(file=worker.stdin, flush=True)
        if worker.returncode:
            raise RuntimeError(f"{NAME} failed: see its message above.")
        return np.load(folder / "out.npy")


if __name__ == "__main__":
    sys.exit(not install())
