"""The matrix products and the attention that ZUNA runs on, and the choice among them.

Which is fastest depends on the device and the precision: `choose_kernels` decides. `Compiler` then
fuses what lies between them, once a job is long enough to repay the wait.
"""

import logging
import math
import os
import time
from collections.abc import Callable, Mapping
from functools import cache, partial
from itertools import pairwise
from typing import Any, NamedTuple, TypeVar

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from nasion.errors import InputError
from nasion.zuna.checkpoint import Config

logger = logging.getLogger(__name__)

PRECISIONS = ("auto", "float32", "bfloat16", "int8")
#: Rows of queries that `attend_by_head` takes at once. The scores then stay in the cache, and
#: memory is linear in the window's size.
QUERY_BLOCK = 256
#: Scores in a block in bfloat16. The threads meet after each product, which bfloat16 ends so soon
#: that larger blocks pay.
BFLOAT16_SCORES = 2**21
#: Compiling takes up to a minute, or seconds from torch's cache, and saves 5 to 25% on a CPU.
PAYS_FROM_FLOPS = 2e13
#: A kernel replaces the usual one only if that takes this many times as long.
CLEAR_WIN_RATIO = 1.05

Function = Callable[..., Tensor]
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
        linear = Int8WithoutVnni if plain_loop else Int8
    elif precision == "bfloat16":
        linear = Bfloat16OneDnn if onednn and has_bfloat16(device) else Bfloat16
    else:
        linear = _fastest_float32() if race else Float32

    if device.type == "cuda" and narrow and has_flash_attention(device):
        return Kernels(linear, attend_flash, dtype)
    return Kernels(linear, _fastest_attention(dtype) if race else attend_fused, dtype)


def _cpu_has(feature: str) -> bool:
    return bool(torch.cpu.get_capabilities().get(feature))


# torch's default library and oneDNN differ up to threefold, either way, by the CPU's maker and
# generation. The flags do not tell which wins, so they race once per process.


@cache
def _fastest_float32() -> Linear:
    x, weight = torch.ones(640, 1024), torch.ones(1024, 1024)
    kinds: list[Linear] = [Float32, Float32OneDnn]
    return fastest({kind: partial(kind(weight), x) for kind in kinds})


@cache
def _fastest_attention(dtype: torch.dtype) -> Attend:
    x, bounds = torch.ones(1024, 4, 64, dtype=dtype), torch.tensor([0, 1024])
    kinds: list[Attend] = [attend_fused, attend_by_head]
    return fastest({kind: partial(kind, x, x, x, bounds, 1024) for kind in kinds})


def fastest(trials: Mapping[T, Callable[[], object]]) -> T:
    """The first, unless another is clearly faster: a near tie then ends the same way each time."""
    best = dict.fromkeys(trials, math.inf)
    for _ in range(7):
        for place, (name, trial) in enumerate(trials.items()):
            handicap = CLEAR_WIN_RATIO if place else 1
            start = time.perf_counter()
            trial()
            best[name] = min(best[name], (time.perf_counter() - start) * handicap)
    return min(best, key=best.__getitem__)


def opaque(empty_result: Function) -> Callable[[Function], Function]:
    """Make a function an operator that compiled code calls as it is.

    torch.library.custom_op does the same, but adds 1.5 s of imports to runs that never compile.
    """

    def register(function: Function) -> Function:
        name = f"nasion::{function.__name__}"
        torch.library.define(name, torch.library.infer_schema(function, mutates_args=()))
        torch.library.impl(name, "default", function)
        torch.library.register_fake(name, empty_result)
        return getattr(torch.ops.nasion, function.__name__).default

    return register


# Products. Each multiplies rows [S, in] by a fixed matrix [out, in], and treats every row on its
# own. torch.compile cannot see through oneDNN's packed weights, so those products are opaque.


@opaque(lambda x, weight: x.new_empty(x.shape[0], weight.shape[0]))
def onednn_linear(x: Tensor, weight: Tensor) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise(x, weight, None, "none", [], "")


@opaque(lambda x, weight, scale: scale.new_empty(x.shape[0], scale.shape[0]))
def onednn_int8(x: Tensor, weight: Tensor, scale: Tensor) -> Tensor:
    zeros = torch.zeros(len(scale), dtype=torch.long)
    output: tuple = (None, 1.0, 0, torch.float32, "none", [], "")  # no bias, no requantising
    return torch.ops.onednn.qlinear_pointwise(x, 1.0, 0, weight, scale, zeros, *output)


class Float32(nn.Module):
    dtype = torch.float32

    def __init__(self, weight: Tensor) -> None:
        super().__init__()
        self.weight = weight.to(self.dtype)

    def forward(self, x: Tensor) -> Tensor:
        return F.linear(x.to(self.dtype), self.weight)


class Bfloat16(Float32):
    dtype = torch.bfloat16


class Float32OneDnn(nn.Module):
    """The weights are put in oneDNN's order once, for about 1024 rows, and not at each product."""

    dtype = torch.float32

    def __init__(self, weight: Tensor) -> None:
        super().__init__()
        self.weight = torch.ops.mkldnn._reorder_linear_weight(weight.to(self.dtype), 1024)

    def forward(self, x: Tensor) -> Tensor:
        return onednn_linear(x.to(self.dtype), self.weight)


class Bfloat16OneDnn(Float32OneDnn):
    dtype = torch.bfloat16


class Int8(nn.Module):
    """Weights on a grid per output channel; each row on an affine grid of 256 levels of its own."""

    weight_limit = 127
    zero = 128  # the level that `multiply` takes as 0

    def __init__(self, weight: Tensor) -> None:
        super().__init__()
        self.scale = weight.abs().amax(1).clamp_min(1e-12) / self.weight_limit
        self.weight = (weight / self.scale[:, None]).round_().to(torch.int8)
        self.sums = self.weight.sum(1) * self.scale

    def forward(self, x: Tensor) -> Tensor:
        x = x.float()
        low, high = x.amin(-1, keepdim=True), x.amax(-1, keepdim=True)
        step = (high - low).clamp_min(1e-12) / 255
        levels = (x - low).mul_(step.reciprocal()).round_()
        return self.multiply(levels).mul_(step).addcmul_(low + self.zero * step, self.sums)

    def multiply(self, levels: Tensor) -> Tensor:
        rows = (levels - self.zero).to(torch.int8)
        if not rows.is_cpu:  # CUDA takes no fewer than 17 rows
            rows = F.pad(rows, (0, 0, 0, 32 - rows.shape[0] % 32))
        return torch._int_mm(rows, self.weight.T)[: levels.shape[0]] * self.scale


class Int8WithoutVnni(Int8):
    """AVX2 adds pairs of products in 16 bits, so the weights give up a bit: 2 × 255 × 64 fits."""

    weight_limit = 64
    zero = 0

    def __init__(self, weight: Tensor) -> None:
        super().__init__(weight)
        self.weight = torch.ops.onednn.qlinear_prepack(self.weight, None)

    def multiply(self, levels: Tensor) -> Tensor:
        return onednn_int8(levels.to(torch.uint8), self.weight, self.scale)


# Attention within each window of a packed sequence, with no mask. Each takes q, k and v [S, H, d],
# the windows' bounds and the longest window's length, and returns [S, H, d]. torch.compile does
# not look into them, so a new mix of lengths needs no new code.

attention = opaque(lambda q, *_: q.new_empty(q.shape))


@attention
def attend_fused(q: Tensor, k: Tensor, v: Tensor, bounds: Tensor, longest: int) -> Tensor:
    """torch's fused kernel, a window at a time."""
    out = q.new_empty(q.shape)
    for start, stop in pairwise(bounds.tolist()):
        queries, keys, values = (x[None, start:stop].transpose(1, 2) for x in (q, k, v))
        out[start:stop] = F.scaled_dot_product_attention(queries, keys, values)[0].transpose(0, 1)
    return out


@attention
def attend_by_head(q: Tensor, k: Tensor, v: Tensor, bounds: Tensor, longest: int) -> Tensor:
    """Plain products through oneDNN, for CPUs whose fused kernel runs on a slower library."""
    wide = q.dtype == torch.float32
    linear = onednn_linear if wide else F.linear  # oneDNN too
    out, q = q.new_empty(q.shape), q * q.shape[2] ** -0.5
    for start, stop in pairwise(bounds.tolist()):
        block = QUERY_BLOCK if wide else max(QUERY_BLOCK, BFLOAT16_SCORES // (stop - start))
        for head in range(q.shape[1]):
            keys, values = k[start:stop, head].contiguous(), v[start:stop, head].T
            if wide:  # F.linear reads them as they lie
                values = values.contiguous()
            for first in range(start, stop, block):
                rows = slice(first, min(first + block, stop))
                out[rows, head] = linear(_softmax_in_place(linear(q[rows, head], keys)), values)
    return out


def _softmax_in_place(scores: Tensor) -> Tensor:
    """With two such arrays, malloc would return their pages and fault them in for each block."""
    return torch.softmax(scores, -1, out=scores)


@attention
def attend_flash(q: Tensor, k: Tensor, v: Tensor, bounds: Tensor, longest: int) -> Tensor:
    """One launch of CUDA's variable-length flash attention for the whole batch."""
    from torch.nn.attention.varlen import varlen_attn  # slow to import

    out = varlen_attn(q, k, v, bounds, bounds, longest, longest)
    assert isinstance(out, Tensor)
    return out.contiguous()


def compiler_is_off() -> bool:
    """torch's own switch. Asked for a whole graph in spite of it, torch would raise."""
    return os.environ.get("TORCH_COMPILE_DISABLE") == "1"


class Compiler:
    """Fuses a stack of layers' norms, rotation, gating and quantising, once that pays.

    It counts the work asked of `layers`, which are alike and so share their compiled code.
    """

    def __init__(self, layers: nn.ModuleList, config: Config) -> None:
        self.layers = layers
        self.flops_to_go = math.inf if config.is_toy else PAYS_FROM_FLOPS
        self.tried = False

    def expect(self, flops: float) -> None:
        self.flops_to_go -= flops
        if self.flops_to_go <= 0:
            self.start()

    def start(self) -> None:
        """The next call compiles. If that fails, as without a compiler, the layers run as is."""
        if self.tried or compiler_is_off():
            return
        self.tried = True
        self._compiled = torch.compile(
            type(self.layers[0]).forward,
            dynamic=True,
            fullgraph=True,
            options={"compile_threads": 1},  # no pool of processes to leave behind
        )
        for layer in self.layers:
            layer.forward = partial(self._forward, layer)

    def _forward(self, layer: nn.Module, *args: Any) -> Tensor:
        from torch._dynamo.exc import FailOnRecompileLimitHit, TorchDynamoException

        try:
            return self._compiled(layer, *args)
        except (FailOnRecompileLimitHit, TorchDynamoException) as error:
            logger.warning("ZUNA runs uncompiled, which is slower: %s", str(error).split("\n")[0])
            for each in self.layers:
                del each.forward
            return layer(*args)
