"""Ways to multiply rows [S, in] by a fixed matrix [out, in]. Each treats every row on its own."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from nasion.zuna.kernels.compiler import opaque

# torch.compile cannot see through oneDNN's packed weights.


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
