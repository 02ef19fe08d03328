"""Repair EEG: rebuild bad channels and spans, and measure how far to trust them."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from nasion import zuna
from nasion.errors import InputError, ModelError

if TYPE_CHECKING:
    from nasion.api import Result, embed, preprocess, reconstruct

__version__ = "0.1.0"
__all__ = ["InputError", "ModelError", "Result", "embed", "preprocess", "reconstruct", "zuna"]


def __getattr__(name: str) -> Any:
    # Imported on first use, so that `nasion.zuna.load` and `nasion --help` need none of MNE.
    if name in __all__:
        return getattr(import_module("nasion.api"), name)
    raise AttributeError(f"module 'nasion' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
