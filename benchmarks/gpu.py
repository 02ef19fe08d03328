"""ZUNA's tests and figures on a CUDA GPU. It needs no network.

Upstream is included if `python -m benchmarks.upstream` has installed it beforehand.
"""

import argparse
import os
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
from torch.profiler import ProfilerActivity, profile

from benchmarks import upstream
from benchmarks.ceiling import ceiling, seconds
from benchmarks.random_weights import write_checkpoint
from nasion.zuna.checkpoint import locate
from nasion.zuna.runner import Runner, Window, random_window
from nasion.zuna.selftest import distance

UPSTREAM_BATCH = 5  # windows of 64 channels in upstream's 15,000 tokens


def busy_share(runner: Runner, windows: list[Window], steps: int) -> float:
    """The share of a job's time in which a kernel runs."""
    with profile(activities=[ProfilerActivity.CUDA]) as trace:
        wall = seconds(lambda: runner.run(windows, steps))
    return sum(event.self_device_time_total for event in trace.key_averages()) / 1e6 / wall


def measure(
    folder: Path, windows: list[Window], steps: int, precision: str, peak: float | None = None
) -> dict[str, float]:
    """A warm job through the runner, with its copies to and from the device."""
    checkpoint = locate(folder)
    [expected] = Runner(checkpoint, "float32").run(windows[:1], steps)
    runner = Runner(checkpoint, precision)
    device, config, size = torch.device(runner.device), checkpoint.config, len(windows[0].tokens)
    warming = seconds(runner.warm)
    [sample] = runner.run(windows[:1], steps)
    per_window = seconds(lambda: runner.run(windows, steps)) / len(windows)
    rate = (config.encoder_flops(size) + steps * config.decoder_flops(size)) / per_window
    figures = {
        "seconds to warm": warming,
        "seconds a window": per_window,
        "TFLOP/s": rate / 1e12,
        "share of the fastest product": rate / ceiling(runner.precision, device),
        "error against float32": distance(sample, expected),
        "token budget": runner.token_budget,
    }
    if peak:
        figures["share of the data sheet's peak"] = rate / 1e12 / peak
    if device.type == "cuda":
        figures["busy share"] = busy_share(runner, windows, steps)
    return figures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--precision", default="auto")
    parser.add_argument("--peak", type=float, help="the card's dense bfloat16 TFLOP/s")
    args = parser.parse_args()
    if not torch.cuda.is_available():
        parser.error("torch sees no CUDA GPU: for a CPU, run benchmarks.network")
    os.environ["HF_HUB_OFFLINE"] = "1"
    tests = Path(__file__).parents[1] / "tests/zuna"
    selection = [tests / "test_parity.py", tests / "test_runner.py", "-k", "cuda"]
    status = subprocess.run([sys.executable, "-m", "pytest", "-q", *selection]).returncode

    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}, 64 channels, 50 steps")
    windows = [random_window(64, seed) for seed in range(25)]
    with TemporaryDirectory() as name:
        folder = write_checkpoint(name, size="full")
        figures = measure(folder, windows, 50, args.precision, args.peak)
        for figure, value in figures.items():
            print(f"{figure}: {value:.5g}", flush=True)
        torch.cuda.empty_cache()
        if upstream.install():
            # Ten steps keep its compiling short. Ours runs the same ten for the ratio.
            batch = windows[:UPSTREAM_BATCH]
            [theirs] = upstream.stages(folder, batch, 10, whole=True)
            ours = measure(folder, batch, 10, args.precision)["seconds a window"] * len(batch)
            print(f"against {upstream.NAME}: {theirs / ours:.1f} times as fast")
    sys.exit(status)


if __name__ == "__main__":
    main()
