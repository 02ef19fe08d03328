"""What this machine can do, found by trying it. It names no host or key, so it can be shared."""

import os
import platform
import shutil
import time
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from importlib.metadata import version
from typing import NamedTuple

import numpy as np
import psutil
import torch

from nasion.errors import ModelError
from nasion.zuna import devices, selftest
from nasion.zuna.checkpoint import PUBLISHED, Checkpoint, locate
from nasion.zuna.kernels import compiler_is_off
from nasion.zuna.model import Zuna
from nasion.zuna.runner import Runner, random_window, resolve_precision

PACKAGES = ("nasion", "torch", "mne", "numpy", "scipy", "pyarrow", "ray")
INSTRUCTIONS = ("avx2", "avx512_f", "avx512_vnni", "avx512_bf16", "amx_bf16", "neon", "bf16")
TIMED_CHANNELS = 19
TIMED_STEPS = {"cpu": 2, "cuda": 50}  # all 50 would take a CPU minutes


class Diagnosis(NamedTuple):
    subject: str
    said: str
    ok: bool = True


def examine(
    sources: Mapping[str, str],
    precision: str = "auto",
    gpu_declared: bool = False,
    sent: Mapping[str, tuple[Checkpoint, np.ndarray]] | None = None,
) -> Iterator[Diagnosis]:
    """Yield each finding as soon as it is known, since timing a model can take a minute.

    Parameters
    ----------
    sources : mapping
        The checkpoints to try: for each name, a folder or a name on the hub.
    gpu_declared : bool
        Whether Ray declares a GPU here. An NVIDIA card that torch does not see is then a fault.
    sent : mapping, optional
        More checkpoints, each with the bytes of its file, for a node that has none of its own.
    """
    yield Diagnosis("system", f"{platform.platform()}, Python {platform.python_version()}")
    yield Diagnosis("packages", ", ".join(f"{name} {version(name)}" for name in PACKAGES))
    yield Diagnosis("cpu", _cpu())
    yield from (Diagnosis("card", card) for card in devices.nvidia_cards())
    yield (gpu := _tried("gpu", partial(_gpu, gpu_declared)))
    if not gpu.ok:
        return
    yield Diagnosis("precision", f"{resolve_precision(precision)} (asked for: {precision})")
    yield Diagnosis("compiler", _compiler())
    for name, source in sources.items():
        yield _tried(name, partial(_weights, source, precision))
    for name, (checkpoint, weights) in (sent or {}).items():
        yield _tried(name, partial(_checked_and_timed, checkpoint, precision, weights))


def _tried(subject: str, check: Callable[[], str]) -> Diagnosis:
    try:
        return Diagnosis(subject, check())
    except ModelError as error:
        return Diagnosis(subject, str(error), ok=False)


def _cpu() -> str:
    has = torch.cpu.get_capabilities()
    instructions = ", ".join(name for name in INSTRUCTIONS if has.get(name)) or "none that help"
    return (
        f"{has.get('cpu_name') or platform.machine()}, {psutil.cpu_count()} threads, "
        f"{psutil.virtual_memory().total / 1e9:.0f} GB; instructions: {instructions}"
    )


def _gpu(declared: bool) -> str:
    build = f"built for CUDA {torch.version.cuda}" if torch.version.cuda else "built without CUDA"
    device = selftest.proven_device(declared and devices.has_cuda_card())
    if device == "cpu":
        return f"none, so ZUNA runs on the CPU (this torch is {build})"
    apart = ", ".join(f"{value:.1e} in {name}" for name, value in selftest.prove(device).items())
    return f"passes its self-test, apart from the CPU by {apart} (this torch is {build})"


def _compiler() -> str:
    if compiler_is_off():
        return "switched off by TORCH_COMPILE_DISABLE, so ZUNA runs uncompiled"
    name = os.environ.get("CXX") or {"Windows": "cl", "Darwin": "clang++"}.get(
        platform.system(), "g++"
    )
    found = shutil.which(name)
    return f"{name} is here" if found else f"{name} is missing, so ZUNA runs uncompiled and slower"


def _weights(source: str, precision: str) -> str:
    try:
        checkpoint = locate(source, download=False)
    except ModelError:
        if source not in PUBLISHED:
            raise
        return "its weights are not here: the first job that names it downloads them"
    return _checked_and_timed(checkpoint, precision)


def _checked_and_timed(
    checkpoint: Checkpoint, precision: str, weights: np.ndarray | None = None
) -> str:
    runner = Runner(checkpoint, precision, weights)
    # Float32 on the CPU is the reference, which the tests tie to upstream.
    parity = "float32 on the CPU is the reference itself"
    if (runner.device, runner.precision) != ("cpu", "float32"):
        expected = selftest.probe(Zuna(checkpoint, "cpu", "float32", weights))
        apart = selftest.distance(selftest.probe(runner.model), expected)
        parity = f"{runner.precision} on {runner.device} is {apart:.2%} from float32 on the CPU"
        if not apart <= selftest.TOLERANCE[runner.precision]:
            raise ModelError(f"{parity}, which is too far: use --precision float32.")
    steps = TIMED_STEPS[runner.device]
    window = random_window(TIMED_CHANNELS)
    runner.warm()
    runner.run([window], steps=1)
    start = time.perf_counter()
    runner.run([window], steps)
    return (
        f"{checkpoint.version}, sha256 {checkpoint.sha256[:12]}; {parity}; 5 s of {TIMED_CHANNELS} "
        f"channels take {time.perf_counter() - start:.2f} s at {steps} steps"
    )
