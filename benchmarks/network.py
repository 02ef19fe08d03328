"""ZUNA1.1 on this CPU, against upstream and against the fastest matrix product.

Contenders take turns stage by stage, so that a busy machine slows them alike. Each runs the
encoder and a few decoder steps, from which the time for 50 steps is worked out.
"""

import argparse
import sys
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import numpy as np
import torch

from benchmarks import chart, sampler, upstream
from benchmarks.ceiling import ceiling
from benchmarks.random_weights import write_checkpoint
from benchmarks.upstream_worker import now
from nasion import zuna
from nasion.zuna.checkpoint import Config
from nasion.zuna.kernels import has_bfloat16
from nasion.zuna.model import Zuna
from nasion.zuna.network import TokenLayout
from nasion.zuna.runner import SLOTS, Window, random_window
from nasion.zuna.selftest import distance

CPU = torch.device("cpu")
CHART = Path(__file__).parents[1] / "docs/speed.svg"
TOLERANCE = 2e-5  # of float32 samples against upstream's


@dataclass
class Run:
    stages: list[float] = field(default_factory=list)  # the encoder, then each decoder step
    ceilings: list[float] = field(default_factory=list)  # measured between them
    sample: np.ndarray | None = None

    @property
    def seconds(self) -> float:
        return self.stages[0] + 50 * median(self.stages[1:])


def our_stages(model: Zuna, window: Window, steps: int) -> upstream.Stages:
    """`model.sample`, with a rest after each stage."""
    decoder, lengths = model._network.decoder, [len(window.tokens)]
    start = now()
    with torch.no_grad():
        context = decoder.context(model.encode(window.tokens, window.tok_idx, lengths))
    layout = TokenLayout.of(torch.from_numpy(window.tok_idx), lengths, model.config)
    z = model.config.stft_global_sigma * torch.from_numpy(window.noise)
    yield now() - start
    for step in range(steps, 0, -1):
        start = now()
        with torch.no_grad():
            z = z - decoder(z, step / steps, context, layout) / steps
        yield now() - start
    return z.numpy()


def take_turns(contenders: Mapping[str, upstream.Stages], steps: int) -> dict[str, Run]:
    runs = {name: Run() for name in contenders}
    for stage in range(steps + 1):
        for name, stages in contenders.items():
            runs[name].stages.append(next(stages))
            if stage and name != upstream.NAME:
                runs[name].ceilings.append(ceiling(name, CPU))
    for name, stages in contenders.items():
        try:
            next(stages)
        except StopIteration as end:
            runs[name].sample = end.value
    return runs


def measure(
    folder: Path, channels: list[int], steps: int, *, compiled: bool, peer: bool
) -> tuple[Config, dict[int, dict[str, Run]]]:
    precisions = ["float32", *["bfloat16"] * has_bfloat16(CPU), "int8"]
    models = {precision: zuna.load(folder, precision=precision) for precision in precisions}
    for precision, model in models.items():
        if compiled:  # as a 50-step job of 32 channels does; its encoder is too little work
            model._decoder_compiler.start()
        tokens, tok_idx, noise = random_window(1)
        start = time.perf_counter()
        model.sample(tokens, tok_idx, [SLOTS], noise=noise, steps=1)
        linear, attend, _ = model._kernels
        print(
            f"{precision}: {linear.__name__}, {attend}, warm in {time.perf_counter() - start:.0f} s"
        )

    results = {}
    for count in channels:
        window = random_window(count)
        contenders = {upstream.NAME: upstream.stages(folder, [window], steps)} if peer else {}
        contenders |= {name: our_stages(model, window, steps) for name, model in models.items()}
        results[count] = take_turns(contenders, steps)
    return models["float32"].config, results


def table(config: Config, results: Mapping[int, Mapping[str, Run]]) -> str:
    lines = [
        "| Channels | | Window, s | Against upstream | GFLOP/s | Ceiling | Share | Error |",
        "|--:|---|--:|--:|--:|--:|--:|--:|",
    ]
    for count, runs in results.items():
        flops = config.encoder_flops(count * SLOTS) + 50 * config.decoder_flops(count * SLOTS)
        peer = runs.get(upstream.NAME)
        for name, run in runs.items():
            rate = flops / run.seconds
            cells = [count, name, f"{run.seconds:.0f}", "", f"{rate / 1e9:.0f}", "", "", ""]
            if run is not peer:
                top = median(run.ceilings)
                error = distance(run.sample, (peer or runs["float32"]).sample)
                cells[3] = f"{peer.seconds / run.seconds:.1f}×" if peer else ""
                cells[5:] = f"{top / 1e9:.0f}", f"{rate / top:.0%}", f"{error:.1e}"
            lines.append("| " + " | ".join(map(str, cells)) + " |")
    return "\n".join(lines)


def machine() -> str:
    has = torch.cpu.get_capabilities()
    flags = [flag for flag in ("avx2", "avx512_f", "avx512_bf16", "avx512_vnni") if has.get(flag)]
    threads = f"{torch.get_num_threads()} thread" + "s" * (torch.get_num_threads() > 1)
    return f"{has.get('cpu_name')} ({', '.join(flags)}), {threads}, torch {torch.__version__}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="12 channels, uncompiled, no chart")
    parser.add_argument("--steps", type=int, default=2, help="decoder steps to time")
    args = parser.parse_args()
    if torch.cuda.is_available():
        parser.error(
            "upstream would take the GPU: run benchmarks.gpu, or set CUDA_VISIBLE_DEVICES="
        )
    print(machine())
    peer = upstream.install()
    with TemporaryDirectory() as name:
        folder, channels = write_checkpoint(name, size="full"), [12] if args.quick else [12, 32]
        config, results = measure(folder, channels, args.steps, compiled=not args.quick, peer=peer)
    print(f"\n{table(config, results)}\n")
    if not has_bfloat16(CPU):
        print(f"bfloat16 is emulated here: its ceiling is {ceiling('bfloat16', CPU) / 1e9:.0f}.\n")
    sampler.main()
    if not peer:
        return
    gap = max(
        np.abs(runs["float32"].sample - runs[upstream.NAME].sample).max()
        for runs in results.values()
    )
    print(f"\nfloat32 differs from upstream by at most {gap:.1e}; the tolerance is {TOLERANCE}.")
    if not gap <= TOLERANCE:
        sys.exit(1)
    if not args.quick:
        seconds = {
            count: {name: run.seconds for name, run in runs.items()}
            for count, runs in results.items()
        }
        chart.draw(seconds, machine(), CHART)


if __name__ == "__main__":
    main()
