"""Repair EEG: rebuild bad channels and spans, and measure how far to trust them."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from nasion import zuna
from nasion.errors import InputError, ModelError

if TYPE_CHECKING:
    from nasion.api import Result, embed, preprocess, reconstruct
    from nasion.datasets.dataset import EpochDataset
    from nasion.datasets.storage import read_windows, write_windows

__version__ = "0.1.0"
__all__ = [
    "EpochDataset",
    "InputError",
    "ModelError",
    "Result",
    "embed",
    "preprocess",
    "read_windows",
    "reconstruct",
    "write_windows",
    "zuna",
]
_HOMES = {
    "EpochDataset": "datasets.dataset",
    "read_windows": "datasets.storage",
    "write_windows": "datasets.storage",
}


def __getattr__(name: str) -> Any:
    # Imported on first use, so that `nasion.zuna.load` and `nasion --help` need none of MNE.
    if name in __all__:
        return getattr(import_module(f"nasion.{_HOMES.get(name, 'api')}"), name)
    raise AttributeError(f"module 'nasion' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
