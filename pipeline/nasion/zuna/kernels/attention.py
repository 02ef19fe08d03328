"""Ways to attend within each window of a packed sequence. None needs a mask.

Each takes q, k and v [S, H, d], the windows' bounds and the longest window's length, and returns
[S, H, d]. torch.compile does not look into them, so a new mix of lengths needs no new code.
"""

from itertools import pairwise

import torch
from torch import Tensor
from torch.nn import functional as F

from nasion.zuna.kernels.compiler import opaque
from nasion.zuna.kernels.products import onednn_linear

QUERY_BLOCK = 256  # keeps the scores in the cache, and memory linear in the window's size
# The threads meet after each product, which bfloat16 ends so soon that larger blocks pay.
BFLOAT16_SCORES = 2**21

attention = opaque(lambda q, *_: q.new_empty(q.shape))


@attention
def fused(q: Tensor, k: Tensor, v: Tensor, bounds: Tensor, longest: int) -> Tensor:
    """torch's fused kernel, a window at a time."""
    out = q.new_empty(q.shape)
    for start, stop in pairwise(bounds.tolist()):
        queries, keys, values = (x[None, start:stop].transpose(1, 2) for x in (q, k, v))
        out[start:stop] = F.scaled_dot_product_attention(queries, keys, values)[0].transpose(0, 1)
    return out


@attention
def by_head(q: Tensor, k: Tensor, v: Tensor, bounds: Tensor, longest: int) -> Tensor:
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
def flash(q: Tensor, k: Tensor, v: Tensor, bounds: Tensor, longest: int) -> Tensor:
    """One launch of CUDA's variable-length flash attention for the whole batch."""
    from torch.nn.attention.varlen import varlen_attn  # slow to import

    out = varlen_attn(q, k, v, bounds, bounds, longest, longest)
    assert isinstance(out, Tensor)
    return out.contiguous()
