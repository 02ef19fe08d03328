"""Choose the matrix product and the attention that suit a device and a precision."""

import math
import time
from collections.abc import Callable, Mapping
from functools import cache, partial
from typing import NamedTuple, TypeVar

import torch
from torch import Tensor, nn

from nasion.errors import InputError
from nasion.zuna.kernels import attention, products

PRECISIONS = ("auto", "float32", "bfloat16", "int8")

Linear = Callable[[Tensor], nn.Module]
Attend = Callable[[Tensor, Tensor, Tensor, Tensor, int], Tensor]
T = TypeVar("T")


class Kernels(NamedTuple):
    linear: Linear  # from a float32 weight [out, in] to the module that multiplies by it
    attend: Attend
    attention_dtype: torch.dtype


def settle_precision(precision: str, device: torch.device) -> str:
    """Check `precision`, and turn "auto" into the faster of float32 and bfloat16."""
    if precision not in PRECISIONS:
        raise InputError(f"Unknown precision {precision!r}: use one of {', '.join(PRECISIONS)}.")
    if precision == "auto":
        return "bfloat16" if has_bfloat16(device) else "float32"
    return precision


def has_bfloat16(device: torch.device) -> bool:
    """Whether it has instructions for bfloat16. Emulation is five times slower than float32."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device) >= (8, 0)
    return device.type == "cpu" and _cpu_has("avx512_bf16")


def has_flash_attention(device: torch.device) -> bool:
    """Whether this build of torch has flash attention for this card. Windows builds have none."""
    cuda = torch.backends.cuda
    if not cuda.is_flash_attention_available():
        return False
    x = torch.empty(1, 1, 8, 64, dtype=torch.bfloat16, device=device)  # a head as wide as ZUNA's
    return cuda.can_use_flash_attention(cuda.SDPAParams(x, x, x, None, 0.0, False, False))


def choose_kernels(precision: str, device: torch.device, race: bool) -> Kernels:
    """`precision` is settled, and `race` allows a fraction of a second for timing kernels."""
    narrow = precision == "bfloat16" or (precision == "int8" and has_bfloat16(device))
    dtype = torch.bfloat16 if narrow else torch.float32
    onednn = device.type == "cpu" and _cpu_has("avx2") and torch.backends.mkldnn.is_available()
    race = race and onednn

    linear: Linear
    if precision == "int8":
        # Without AVX-512 VNNI, torch._int_mm is a plain loop on a CPU.
        plain_loop = onednn and not _cpu_has("avx512_vnni")
        linear = products.Int8WithoutVnni if plain_loop else products.Int8
    elif precision == "bfloat16":
        linear = products.Bfloat16OneDnn if onednn and has_bfloat16(device) else products.Bfloat16
    else:
        linear = _fastest_float32() if race else products.Float32

    if device.type == "cuda" and narrow and has_flash_attention(device):
        return Kernels(linear, attention.flash, dtype)
    return Kernels(linear, _fastest_attention(dtype) if race else attention.fused, dtype)


def _cpu_has(feature: str) -> bool:
    return bool(torch.cpu.get_capabilities().get(feature))


# torch's default library and oneDNN differ up to threefold, either way, by the CPU's maker and
# generation. The flags do not tell which wins, so they race once per process.


@cache
def _fastest_float32() -> Linear:
    x, weight = torch.ones(640, 1024), torch.ones(1024, 1024)
    kinds: list[Linear] = [products.Float32, products.Float32OneDnn]
    return fastest({kind: partial(kind(weight), x) for kind in kinds})


@cache
def _fastest_attention(dtype: torch.dtype) -> Attend:
    x, bounds = torch.ones(1024, 4, 64, dtype=dtype), torch.tensor([0, 1024])
    kinds: list[Attend] = [attention.fused, attention.by_head]
    return fastest({kind: partial(kind, x, x, x, bounds, 1024) for kind in kinds})


def fastest(trials: Mapping[T, Callable[[], object]]) -> T:
    """The first, unless another is clearly faster: a near tie then ends the same way each time."""
    best = dict.fromkeys(trials, math.inf)
    for _ in range(7):
        for place, (name, trial) in enumerate(trials.items()):
            start = time.perf_counter()
            trial()
            best[name] = min(best[name], (time.perf_counter() - start) * (1.05 if place else 1))
    return min(best, key=best.__getitem__)
