"""ZUNA's layers: an encoder from tokens to latents, and a decoder from noise to a velocity.

Modules are built with the checkpoint's own tensor names, so that loading is strict. `pack` then
joins the large matrices and hands them to the kernels of one device and precision. The residual
stream, the norms and the angles stay in float32 whatever that is.

Shapes: S rows of all windows end to end, D model width, H heads of width d, E latent width.
"""

import math
from typing import NamedTuple, Self

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from nasion.zuna.checkpoint import Config, Version
from nasion.zuna.kernels import Kernels

HEAD_EPS = 1e-5  # the norms of queries and keys ignore the checkpoint's norm_eps


class TokenLayout(NamedTuple):
    """Where each row is: on the scalp, in time, and in which window."""

    cos: Tensor  # [S, 1, d/2]
    sin: Tensor
    bounds: Tensor  # [windows + 1] int32: each window's first row, then S
    longest: int

    @classmethod
    def of(cls, tok_idx: Tensor, lengths: list[int], config: Config) -> Self:
        per_axis = config.head_dim // 8
        frequencies = config.rope_theta ** -(torch.arange(per_axis) / per_axis)
        angles = (tok_idx[:, None, :, None] * frequencies.to(tok_idx.device)).flatten(2)
        bounds = torch.tensor([0, *lengths], device=tok_idx.device).cumsum(0, dtype=torch.int32)
        return cls(angles.cos(), angles.sin(), bounds, max(lengths))


class Context(NamedTuple):
    """The decoder's normalised view of the latents, as the product `rows @ basis.T`.

    It has rank E + 1, so keys and values cost a thirtieth of what they would from its D columns.
    """

    rows: Tensor  # [S, E + 1 and zeros], or one row that stands for all
    basis: Tensor  # [D, E + 1 and zeros]


def unit(x: Tensor, eps: float) -> Tensor:
    length = torch.linalg.vector_norm(x, dim=-1, keepdim=True, dtype=torch.float32)
    return x * torch.rsqrt(length.square() / x.shape[-1] + eps)


def rotate(x: Tensor, layout: TokenLayout) -> Tensor:
    """Turn x [S, H, d] by its rows' angles. A pair has one number in each half of a head."""
    a, b = x.chunk(2, -1)
    cos, sin = layout.cos, layout.sin
    return torch.cat([a * cos - b * sin, a * sin + b * cos], -1)


def part_pairs(weight: Tensor, head_dim: int) -> Tensor:
    """Reorder rows [H * d, ...] for `rotate`: checkpoints have a pair's numbers side by side.

    Halves suit vector instructions, and scores do not depend on an order that q and k share.
    """
    return weight.unflatten(0, (-1, head_dim // 2, 2)).transpose(1, 2).flatten(0, 2)


class Norm(nn.Module):
    def __init__(self, dim: int, eps: float) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.empty(dim))
        self.eps = eps

    def forward(self, x: Tensor) -> Tensor:
        return unit(x, self.eps).mul_(self.weight)


class TimedNorm(nn.Module):
    """A norm whose gain follows the flow time."""

    def __init__(self, config: Config) -> None:
        super().__init__()
        self.weight = nn.Linear(config.t_dim, config.dim)
        self.eps = config.norm_eps

    def forward(self, x: Tensor, time: Tensor) -> Tensor:
        return unit(x, self.eps).mul_(self.weight(time))


def norm(dim: int, eps: float, version: Version) -> nn.Module:
    """ZUNA1.1 keeps a norm's weight one level deeper."""
    if version == "zuna1":
        return Norm(dim, eps)
    wrapper = nn.Sequential()
    wrapper.add_module("norm", Norm(dim, eps))
    return wrapper


def added_norm(dim: int, eps: float, version: Version) -> nn.Module:
    """One of the norms that only ZUNA1.1 has."""
    return nn.Identity() if version == "zuna1" else norm(dim, eps, version)


class Attention(nn.Module):
    def __init__(self, config: Config, version: Version) -> None:
        super().__init__()
        self.heads = (config.n_heads, config.head_dim)
        self.wq = nn.Linear(config.dim, config.attention_dim, bias=False)
        self.wk = nn.Linear(config.dim, config.attention_dim, bias=False)
        self.wv = nn.Linear(config.dim, config.attention_dim, bias=False)
        self.wo = nn.Linear(config.attention_dim, config.dim, bias=False)
        self.q_norm = added_norm(config.head_dim, HEAD_EPS, version)
        self.k_norm = added_norm(config.head_dim, HEAD_EPS, version)

    def attend(self, q: Tensor, k: Tensor, v: Tensor, layout: TokenLayout) -> Tensor:
        q, k, v = (x.unflatten(-1, self.heads) for x in (q, k, v))
        q, k = rotate(self.q_norm(q), layout), rotate(self.k_norm(k), layout)
        q, k, v = (x.to(self.kernels.attention_dtype) for x in (q, k, v))
        return self.out(self.kernels.attend(q, k, v, layout.bounds, layout.longest).flatten(1))

    def pack(self, kernels: Kernels) -> None:
        self.kernels = kernels
        for turned in (self.wq, self.wk, self.q_norm, self.k_norm):
            for weight in turned.parameters():
                weight.copy_(part_pairs(weight, self.heads[1]))
        self.pack_inputs(self.wq.weight, self.wk.weight, self.wv.weight)
        self.out = kernels.linear(self.wo.weight)
        del self.wq, self.wk, self.wv, self.wo

    def pack_inputs(self, wq: Tensor, wk: Tensor, wv: Tensor) -> None:
        raise NotImplementedError


class SelfAttention(Attention):
    def pack_inputs(self, wq: Tensor, wk: Tensor, wv: Tensor) -> None:
        self.qkv = self.kernels.linear(torch.cat([wq, wk, wv]))

    def forward(self, x: Tensor, layout: TokenLayout) -> Tensor:
        q, k, v = self.qkv(x).chunk(3, -1)
        return self.attend(q, k, v, layout)


class CrossAttention(Attention):
    def pack_inputs(self, wq: Tensor, wk: Tensor, wv: Tensor) -> None:
        self.q = self.kernels.linear(wq)
        self.kv = torch.cat([wk, wv]).to(self.kernels.attention_dtype)

    def forward(self, x: Tensor, context: Context, gain: Tensor, layout: TokenLayout) -> Tensor:
        rows, basis = (x.to(self.kv.dtype) for x in (context.rows, gain[:, None] * context.basis))
        k, v = F.linear(rows, self.kv @ basis).chunk(2, -1)
        if v.shape[0] == 1:  # any weighted mean of equal values is that value
            return self.out(v)
        return self.attend(self.q(x), k, v, layout)


class FeedForward(nn.Module):
    def __init__(self, config: Config) -> None:
        super().__init__()
        self.w1 = nn.Linear(config.dim, config.hidden_dim, bias=False)
        self.w3 = nn.Linear(config.dim, config.hidden_dim, bias=False)
        self.w2 = nn.Linear(config.hidden_dim, config.dim, bias=False)

    def pack(self, kernels: Kernels) -> None:
        self.up = kernels.linear(torch.cat([self.w1.weight, self.w3.weight]))
        self.down = kernels.linear(self.w2.weight)
        del self.w1, self.w2, self.w3

    def forward(self, x: Tensor) -> Tensor:
        gate, value = self.up(x).chunk(2, -1)
        return self.down(F.silu(gate).mul_(value))


class EncoderLayer(nn.Module):
    def __init__(self, config: Config, version: Version) -> None:
        super().__init__()
        self.attention_norm = norm(config.dim, config.norm_eps, version)
        self.attention = SelfAttention(config, version)
        self.attention_norm_post = added_norm(config.dim, config.norm_eps, version)
        self.ffn_norm = norm(config.dim, config.norm_eps, version)
        self.feed_forward = FeedForward(config)
        self.ffn_norm_post = added_norm(config.dim, config.norm_eps, version)

    def forward(self, h: Tensor, layout: TokenLayout) -> Tensor:
        h = h + self.attention_norm_post(self.attention(self.attention_norm(h), layout))
        return h + self.ffn_norm_post(self.feed_forward(self.ffn_norm(h)))


class DecoderLayer(nn.Module):
    def __init__(self, config: Config, version: Version) -> None:
        super().__init__()
        self.cross_attention_x_norm = TimedNorm(config)
        self.cross_attention_y_norm = TimedNorm(config)
        self.cross_attention = CrossAttention(config, version)
        self.cross_attention_norm_post = added_norm(config.dim, config.norm_eps, version)
        self.attention_norm = TimedNorm(config)
        self.attention = SelfAttention(config, version)
        self.attention_norm_post = added_norm(config.dim, config.norm_eps, version)
        self.ffn_norm = TimedNorm(config)
        self.feed_forward = FeedForward(config)
        self.ffn_norm_post = added_norm(config.dim, config.norm_eps, version)

    def forward(self, h: Tensor, context: Context, time: Tensor, layout: TokenLayout) -> Tensor:
        x, gain = self.cross_attention_x_norm(h, time), self.cross_attention_y_norm.weight(time)
        h = h + self.cross_attention_norm_post(self.cross_attention(x, context, gain, layout))
        h = h + self.attention_norm_post(self.attention(self.attention_norm(h, time), layout))
        return h + self.ffn_norm_post(self.feed_forward(self.ffn_norm(h, time)))


class TimeEmbedder(nn.Module):
    def __init__(self, dim: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.empty(dim // 2, 1))
        self.proj = nn.Linear(dim, dim)

    def forward(self, t: float) -> Tensor:
        angles = 2 * math.pi * t * self.weight[:, 0]
        return self.proj(torch.cat([angles.cos(), angles.sin()]))


class Encoder(nn.Module):
    def __init__(self, config: Config, version: Version) -> None:
        super().__init__()
        self.config = config
        self.registers = nn.Parameter(torch.empty(1, config.input_dim))
        self.tok_embeddings = nn.Linear(config.input_dim, config.dim)
        self.layers = nn.ModuleList(EncoderLayer(config, version) for _ in range(config.n_layers))
        self.norm = norm(config.dim, config.norm_eps, version)
        self.output = nn.Linear(config.dim, config.latent_dim, bias=False)

    def forward(self, tokens: Tensor, tok_idx: Tensor, lengths: list[int]) -> Tensor:
        # A register goes before each token, in the same place, and becomes its latent.
        rows = torch.stack([self.registers.expand_as(tokens), tokens], 1).flatten(0, 1)
        layout = TokenLayout.of(
            tok_idx.repeat_interleave(2, 0), [2 * n for n in lengths], self.config
        )
        h = self.tok_embeddings(rows)
        for layer in self.layers:
            h = layer(h, layout)
        return self.output(self.norm(h[::2]))


class Decoder(nn.Module):
    def __init__(self, config: Config, version: Version) -> None:
        super().__init__()
        self.config = config
        self.tok_embeddings = nn.Linear(config.input_dim, config.dim)
        self.encoder_proj = nn.Linear(config.latent_dim, config.dim)
        self.t_embedder = TimeEmbedder(config.t_dim)
        self.layers = nn.ModuleList(DecoderLayer(config, version) for _ in range(config.n_layers))
        self.norm = TimedNorm(config)
        self.output = nn.Linear(config.dim, config.input_dim, bias=False)

    def context(self, latent: Tensor) -> Context:
        """What every layer and step takes from the latents [S, E]."""
        power = self.encoder_proj(latent).square().mean(-1, keepdim=True)
        rows = F.pad(latent, (0, 1), value=1.0) * torch.rsqrt(power + self.config.norm_eps)
        basis = torch.column_stack([self.encoder_proj.weight, self.encoder_proj.bias])
        # Matrix units work on 16 columns at a time.
        return Context(*(F.pad(x, (0, -x.shape[1] % 16)) for x in (rows, basis)))

    def forward(self, z: Tensor, t: float, context: Context, layout: TokenLayout) -> Tensor:
        time = self.t_embedder(t)
        h = self.tok_embeddings(z)
        for layer in self.layers:
            h = layer(h, context, time, layout)
        return self.output(self.norm(h, time))


class EncoderDecoder(nn.Module):
    def __init__(self, config: Config, version: Version) -> None:
        super().__init__()
        self.encoder = Encoder(config, version)
        self.decoder = Decoder(config, version)

    def pack(self, kernels: Kernels) -> None:
        """Turn loaded weights into the form that runs. They no longer have their stored names."""
        for module in [m for m in self.modules() if isinstance(m, Attention | FeedForward)]:
            module.pack(kernels)
