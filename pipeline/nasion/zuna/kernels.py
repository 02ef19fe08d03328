"""The matrix products and the attention that suit a device and a precision."""

from dataclasses import dataclass
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from nasion.errors import InputError

PRECISIONS = ("auto", "float32", "bfloat16", "int8")


class Linear(nn.Module):
    def __init__(self, weight: Tensor) -> None:
        super().__init__()
        self.weight = weight

    def forward(self, x: Tensor) -> Tensor:
        return F.linear(x.to(self.weight.dtype), self.weight)


@dataclass(frozen=True)
class Kernels:
    device: torch.device
    precision: str

    @property
    def dtype(self) -> torch.dtype:
        return torch.bfloat16 if self.precision == "bfloat16" else torch.float32

    def linear(self, weight: Tensor) -> nn.Module:
        return Linear(weight.detach().to(self.dtype))

    def attend(self, q: Tensor, k: Tensor, v: Tensor, bounds: Tensor, longest: int) -> Tensor:
        q, k, v = (x.to(self.dtype).transpose(0, 1)[None] for x in (q, k, v))
        windows = [
            F.scaled_dot_product_attention(q[:, :, a:b], k[:, :, a:b], v[:, :, a:b])[0].transpose(
                0, 1
            )
            for a, b in pairwise(bounds.tolist())
        ]
        return torch.cat(windows)


def choose_kernels(device: str | torch.device, precision: str) -> Kernels:
    if precision not in PRECISIONS:
        raise InputError(f"Unknown precision {precision!r}: use one of {', '.join(PRECISIONS)}.")
    if precision == "auto":
        precision = "bfloat16" if torch.cpu.get_capabilities().get("avx512_bf16") else "float32"
    return Kernels(torch.device(device), precision)
