"""Find a checkpoint in a folder or on the Hugging Face Hub, and describe it without torch."""

import hashlib
import json
import logging
import math
import os
import re
import textwrap
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import MISSING, dataclass, fields
from functools import lru_cache
from pathlib import Path
from typing import Any, Literal, Self

from safetensors import SafetensorError, safe_open

from nasion.errors import ModelError, suggest

PUBLISHED = {"zuna1.1": "Zyphra/ZUNA1.1", "zuna1": "Zyphra/ZUNA"}
CONFIG = "config.json"
WEIGHTS = "model-00001-of-00001.safetensors"
BUSY = (408, 429, 500, 502, 503, 504)  # HTTP statuses that pass
LONGEST_WAIT = 60.0  # seconds between two tries of a download

WAY_OUT = (
    f"Give as the model a folder that holds {CONFIG} and {WEIGHTS} "
    "(on a server: --model NAME=FOLDER), or use kriging, which needs no weights."
)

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
    """The sizes of a network. Fields are named as in a checkpoint's config.json."""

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


@dataclass(frozen=True)
class Checkpoint:
    version: Version
    config: Config
    weights: Path
    sha256: str  # of config.json followed by the weights


def locate(name_or_folder: str | os.PathLike[str], download: bool = True) -> Checkpoint:
    """Describe a published model, a folder or a hub repository, or raise a ModelError."""
    name = os.fspath(name_or_folder)
    folder = Path(os.path.expanduser(name))  # noqa: PTH111 (pathlib raises on an unknown user)
    try:
        if name_or_folder in PUBLISHED:
            folder = _from_hub(PUBLISHED[name], download)
        elif not (name and folder.is_dir()):
            # "models/typo" beside a folder "models" is a slip, and no business of the hub's.
            if not re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", name) or folder.parent.is_dir():
                hint = suggest(name, PUBLISHED)
                raise ModelError(f"No model or folder is named {name!r}.{hint} {WAY_OUT}")
            folder = _from_hub(name, download)
        folder = folder.absolute()
        stats = [(folder / file).stat() for file in (CONFIG, WEIGHTS)]
        return _describe(folder, tuple((stat.st_size, stat.st_mtime_ns) for stat in stats))
    except OSError as error:
        reason = f"{error.filename}: {error.strerror}" if error.filename else error
        raise ModelError(f"Cannot read the model {name!r} ({reason}). {WAY_OUT}") from None


@lru_cache
def _describe(folder: Path, sizes_and_times: tuple[tuple[int, int], ...]) -> Checkpoint:
    """Cached until a file changes, because the hash reads 1.5 GB."""
    text = (folder / CONFIG).read_bytes()
    try:
        match json.loads(text):
            case {"model": dict(settings)}:
                config = Config.parse(settings)
            case _:
                raise ValueError('it has no "model" member')
    except ValueError as error:
        raise ModelError(f"Cannot use {folder / CONFIG}: {error}. {WAY_OUT}") from None
    try:
        with safe_open(folder / WEIGHTS, "numpy") as tensors:
            names = {name.removeprefix("model.") for name in tensors.keys()}  # noqa: SIM118
    except SafetensorError as error:
        raise ModelError(
            f"{folder / WEIGHTS} is not a whole safetensors file ({error}). Download it again."
        ) from None
    with (folder / WEIGHTS).open("rb") as file:
        digest = hashlib.file_digest(file, lambda: hashlib.sha256(text))
    version: Version = "zuna1.1" if "encoder.norm.norm.weight" in names else "zuna1"
    return Checkpoint(version, config, folder / WEIGHTS, digest.hexdigest())


def _from_hub(repository: str, download: bool) -> Path:
    """The cached copy if there is one, so a study keeps its weights and makes no request."""
    try:
        from huggingface_hub import constants
    except ImportError:
        raise ModelError(f"Finding {repository} needs huggingface_hub. {WAY_OUT}") from None

    constants.HF_HUB_DISABLE_TELEMETRY = True
    try:
        return _fetch(repository, cached=True)
    except (OSError, ValueError):
        if not download:
            raise ModelError(f"{repository} has not been downloaded. {WAY_OUT}") from None
    start = time.time()
    try:
        return _download(repository)
    except Exception as error:  # the hub, its HTTP client and its storage share no base class
        reason = textwrap.shorten(str(error.__cause__ or error), 160, placeholder=" …")
        raise ModelError(
            f"Cannot download {repository} from the Hugging Face Hub ({reason}). {WAY_OUT}"
        ) from error
    finally:
        # The hub deletes the part that it has after an error, but cannot when it is killed.
        cache = Path(constants.HF_HUB_CACHE, f"models--{repository.replace('/', '--')}")
        for part in cache.glob("blobs/*.incomplete"):
            with suppress(OSError):
                if part.stat().st_mtime < start:
                    part.unlink()


def _fetch(repository: str, cached: bool) -> Path:
    from huggingface_hub import hf_hub_download

    # The large file is first, so that its failure leaves no half of a checkpoint.
    folder = Path(hf_hub_download(repository, WEIGHTS, local_files_only=cached)).parent
    hf_hub_download(repository, CONFIG, revision=folder.name, local_files_only=cached)  # its commit
    return folder


def _download(repository: str) -> Path:
    """Try again while the hub is busy or the connection breaks, but not if it never answered."""
    import stamina
    from huggingface_hub import get_hf_file_metadata, hf_hub_url

    logging.getLogger("stamina").addHandler(logging.NullHandler())  # its line is for machines
    answered = False

    def may_pass(error: BaseException) -> bool | float:
        response = getattr(error.__cause__ or error, "response", None)
        if response is None:  # an errno is this machine's fault, such as a full disk
            return answered and isinstance(error, Exception) and not getattr(error, "errno", None)
        if response.status_code not in BUSY:
            return False
        wait = response.headers.get("Retry-After", "")
        return min(float(wait), LONGEST_WAIT) if wait.isdecimal() else True

    @stamina.retry(on=may_pass, attempts=5, timeout=None, wait_initial=2, wait_max=LONGEST_WAIT)
    def attempt() -> Path:
        nonlocal answered
        # This fails at once on a machine with no way out, where the download would keep retrying.
        get_hf_file_metadata(hf_hub_url(repository, WEIGHTS))
        answered = True
        return _fetch(repository, cached=False)

    return attempt()
