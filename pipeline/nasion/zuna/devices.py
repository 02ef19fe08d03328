"""Say why a GPU cannot be used, and the way out."""

import re
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from nasion.errors import ModelError

OTHER_BUILD = (
    "install a build of torch that suits it (pytorch.org lists them; in the image: TORCH_CUDA)"
)
CONTAINER = "In a container, it also needs NVIDIA's container toolkit and a reservation of the GPU."
GPU_IS_FULL = "CUDA (error: )?out of memory|CUBLAS_STATUS_ALLOC_FAILED"

# By what torch says (c10/cuda/CUDAFunctions.cpp, torch/cuda/__init__.py, and CUDA's own texts).
CAUSES = {
    "not compiled with CUDA": "This torch is built without CUDA: install a CUDA build.",
    "driver on your system is too old|driver version is insufficient|unsupported toolchain": (
        "The NVIDIA driver is too old for this torch, which is built for CUDA {cuda}: "
        f"update the driver to {{driver}} or later, or {OTHER_BUILD}."
    ),
    "Found no NVIDIA driver": f"No NVIDIA driver is loaded: install one. {CONTAINER}",
    "No CUDA GPUs are available|invalid device ordinal": (
        f"CUDA does not see this GPU: check nvidia-smi and CUDA_VISIBLE_DEVICES. {CONTAINER}"
    ),
    "driver initialization failed|CUDA unknown error|from cudaGetDeviceCount": (
        "The NVIDIA driver does not start: check nvidia-smi, and restart the machine if the "
        "driver was updated."
    ),
    "no kernel image|CUBLAS_STATUS_ARCH_MISMATCH": (
        f"This torch has no code for the card's architecture: {OTHER_BUILD}. "
        "A V100 or an older card needs cu126."
    ),
    "busy or unavailable": "Another process holds the GPU for itself: stop it, or use another GPU.",
    "uncorrectable ECC error": "The card's memory is faulty: use another GPU.",
    GPU_IS_FULL: (
        "The GPU has too little free memory: stop the other processes that nvidia-smi lists."
    ),
}
LEAST_DRIVER = {"12": 525, "13": 580}  # by CUDA's major version, from its release notes

# What CUDA raises depends on torch's build, and on whether it starts CUDA lazily.
FAILURES = (AssertionError, RuntimeError, torch.cuda.DeferredCudaCallError)


def has_gpu() -> bool:
    """Also where the driver is too old for torch, which then calls CUDA unavailable."""
    return torch.cuda.device_count() > 0  # asks NVML, and heeds CUDA_VISIBLE_DEVICES


def nvidia_cards() -> list[str]:
    """Describe the cards as NVIDIA's driver sees them, which it does even where torch cannot."""
    query = "--query-gpu=name,compute_cap,memory.total,memory.free,driver_version"
    try:
        listed = subprocess.check_output(
            ["nvidia-smi", query, "--format=csv,noheader"], text=True, timeout=20
        )
    except (OSError, subprocess.SubprocessError):
        return []
    said = "{}, compute capability {}, {} with {} free, driver {}"
    return [said.format(*line.rsplit(", ", 4)) for line in listed.splitlines()]


def has_cuda_card() -> bool:
    """Whether a GPU that Ray declares here is of a kind that ZUNA runs on.

    Ray also declares the GPUs of Apple, AMD and Intel. An NVIDIA card counts even if torch does not
    see it: that is a fault of the installation, which the user must hear of.
    """
    return has_gpu() or bool(nvidia_cards())


def out_of_memory(error: Exception) -> bool:
    # The CPU's allocator and CUDA's libraries raise a plain RuntimeError.
    said_so = re.search(f"{GPU_IS_FULL}|DefaultCPUAllocator", str(error))
    return isinstance(error, MemoryError | torch.OutOfMemoryError) or bool(said_so)


def cause_of(error: BaseException) -> str | None:
    cuda = torch.version.cuda or "?"
    driver = LEAST_DRIVER.get(cuda.partition(".")[0], "that CUDA's")
    for pattern, cause in CAUSES.items():
        if re.search(pattern, str(error)):
            return cause.format(cuda=cuda, driver=driver)
    return None


def refusal(device: str | torch.device, cause: str) -> ModelError:
    return ModelError(
        f"Cannot use the device '{device}'. {cause} "
        "To try 'cpu' instead, start with CUDA_VISIBLE_DEVICES=\"\"."
    )


def quoted(error: BaseException) -> str:
    first_sentence = re.split(r"\n|\. (?=Please)", str(error).strip())[0]
    return f'torch said: "{first_sentence[:240]}".'


@contextmanager
def explaining(device: str | torch.device) -> Iterator[None]:
    """Turn a known failure of a GPU into a ModelError, and let any other error pass."""
    try:
        yield
    except FAILURES as error:
        if cause := cause_of(error):
            raise refusal(device, f"{cause} {quoted(error)}") from error
        raise


def usable_device(name: str | torch.device) -> torch.device:
    try:
        with explaining(name):
            return torch.empty(0, device=name).device
    except (*FAILURES, ImportError) as error:
        raise ModelError(f"Cannot use the device {name!r}: try 'cpu'. {quoted(error)}") from None
