"""The Arrow formats, `EpochDataset`, and zuna-rs's files."""

from typing import TYPE_CHECKING

import lazy_loader

from nasion.datasets import zuna_rs
from nasion.datasets.latents import latent_batch
from nasion.datasets.storage import made_from, read_windows, subject_in, write_draft, write_windows

if TYPE_CHECKING:
    from nasion.datasets.cells import RepairSpans, cell_batch, cells_in, figures_in, found_in
    from nasion.datasets.dataset import EpochDataset

# These import MNE and torch, which reading a file does not need.
__getattr__, _, _ = lazy_loader.attach(
    __name__,
    submod_attrs={
        "cells": ["RepairSpans", "cell_batch", "cells_in", "figures_in", "found_in"],
        "dataset": ["EpochDataset"],
    },
)
