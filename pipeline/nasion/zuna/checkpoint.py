"""Find a checkpoint in a folder or on the Hugging Face Hub, and describe it without torch."""

import hashlib
import json
import logging
import os
import re
import textwrap
import time
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from safetensors import SafetensorError, safe_open

from nasion.errors import ModelError, suggest
from nasion.zuna.config import Config, Version

PUBLISHED = {"zuna1.1": "Zyphra/ZUNA1.1", "zuna1": "Zyphra/ZUNA"}
CONFIG = "config.json"
WEIGHTS = "model-00001-of-00001.safetensors"
BUSY = (408, 429, 500, 502, 503, 504)  # HTTP statuses that pass
LONGEST_WAIT = 60.0  # seconds between two tries of a download

WAY_OUT = (
    f"Give as the model a folder that holds {CONFIG} and {WEIGHTS} "
    "(on a server: --model NAME=FOLDER), or use kriging, which needs no weights."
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
