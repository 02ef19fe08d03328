"""The sizes of a ZUNA network, read from a checkpoint's config.json."""

import math
from collections.abc import Mapping
from dataclasses import MISSING, dataclass, fields
from typing import Any, Literal, Self

Version = Literal["zuna1", "zuna1.1"]

# Upstream has switches for other architectures. The published networks use these values.
FIXED = {
    "encoder_latent_downsample_factor": 1,
    "rope_dim": 4,
    "tok_idx_type": "{x,y,z,tc}",
    "ape_dim": 0,
    "seqlen_t": False,
    "zero_spatial": False,
    "dont_noise_chan_xyz": False,
    "compression_free_conv_stem": False,
    "bottleneck_type": "mmd",
    "register_tok_idx": "mean_all",
    "ffn_dim_multiplier": None,
    "encoder_hidden_dim": None,
}


@dataclass(frozen=True)
class Config:
    """Fields are named as in config.json."""

    dim: int
    n_layers: int
    head_dim: int
    input_dim: int
    encoder_input_dim: int
    encoder_output_dim: int
    stft_global_sigma: float
    max_seqlen: int
    encoder_sliding_window: int
    sliding_window: int
    xattn_sliding_window: int
    n_heads: int = 8
    t_dim: int = 64
    multiple_of: int = 256
    norm_eps: float = 1e-5
    rope_theta: float = 10000.0

    @classmethod
    def parse(cls, settings: Mapping[str, Any]) -> Self:
        """Take the "model" member of config.json, or raise a ValueError that names the key."""
        values: dict[str, Any] = {}
        for field in fields(cls):
            value: Any = settings.get(field.name)
            if value is None and field.default is MISSING:
                raise ValueError(f"{field.name} is missing")
            value = field.default if value is None else value
            if type(value) not in (int, field.type) or not 0 < value < math.inf:
                kind = "whole number" if field.type is int else "number"
                raise ValueError(f"{field.name} is {value!r}, not a positive {kind}")
            values[field.name] = value
        config = cls(**values)

        supported = FIXED | {"encoder_input_dim": config.input_dim}
        if settings.get("n_kv_heads") is not None:
            supported["n_kv_heads"] = config.n_heads
        for key, value in supported.items():
            if settings.get(key, value) != value:
                raise ValueError(f"{key} is {settings[key]!r}, and only {value!r} is supported")
        for key in ("dropout_type", "dropout_vec_type"):
            if settings.get(key) == "learnable":
                raise ValueError(f"{key} is 'learnable', and only 'zeros' is supported")
        if config.head_dim % 8:
            raise ValueError(f"head_dim is {config.head_dim}, not a multiple of 8")
        return config

    @property
    def latent_dim(self) -> int:
        return self.encoder_output_dim

    @property
    def attention_dim(self) -> int:
        return self.n_heads * self.head_dim

    @property
    def hidden_dim(self) -> int:
        return self.multiple_of * math.ceil(8 * self.dim // 3 / self.multiple_of)

    @property
    def is_toy(self) -> bool:
        """So narrow that tuning its kernels would take longer than running it."""
        return self.dim < 256

    def encoder_flops(self, n: int) -> int:
        """Operations of a plain encoder on a window of n tokens. A multiply-add counts as 2."""
        matrices = self.dim * (4 * self.attention_dim + 3 * self.hidden_dim)
        return self.n_layers * (4 * n * matrices + 16 * n * n * self.attention_dim)

    def decoder_flops(self, n: int) -> int:
        """The same for one pass through the decoder."""
        matrices = self.dim * (8 * self.attention_dim + 3 * self.hidden_dim)
        return self.n_layers * (2 * n * matrices + 8 * n * n * self.attention_dim)

    @property
    def max_tokens(self) -> int:
        """The largest window. Beyond it upstream's attention is local, which ours never is."""
        return min(
            (self.encoder_sliding_window + 1) // 2,  # the encoder has two rows per token
            self.sliding_window + 1,
            self.xattn_sliding_window + 1,
        )
