"""Repair EEG: rebuild bad channels and spans, and measure how far to trust them."""

from typing import TYPE_CHECKING

import lazy_loader

from nasion import zuna
from nasion.errors import InputError, ModelError, RepairWarning

if TYPE_CHECKING:
    from nasion.api import (
        Calibration,
        Findings,
        Result,
        calibrate,
        detect,
        embed,
        preprocess,
        read_calibration,
        reconstruct,
        reconstruct_study,
    )
    from nasion.datasets import EpochDataset, read_windows, write_windows
    from nasion.limits import set_limits
    from nasion.recording import simulate

__version__ = "0.3.0"
#: Goes up by one whenever the same recording and options give another result. Finished outputs
#: of another number are made again. tests/method/ fails if results change and this does not.
METHOD_VERSION = 2
__all__ = [
    "Calibration",
    "EpochDataset",
    "Findings",
    "InputError",
    "ModelError",
    "RepairWarning",
    "Result",
    "calibrate",
    "detect",
    "embed",
    "preprocess",
    "read_calibration",
    "read_windows",
    "reconstruct",
    "reconstruct_study",
    "set_limits",
    "simulate",
    "write_windows",
    "zuna",
]

# Imported on first use, so that `nasion.zuna.load` and `nasion --help` need none of MNE.
__getattr__, _, _ = lazy_loader.attach(
    __name__,
    submod_attrs={
        "api": [
            "Calibration",
            "Findings",
            "Result",
            "calibrate",
            "detect",
            "embed",
            "preprocess",
            "read_calibration",
            "reconstruct",
            "reconstruct_study",
        ],
        "datasets": ["EpochDataset", "read_windows", "write_windows"],
        "limits": ["set_limits"],
        "recording": ["simulate"],
    },
)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
