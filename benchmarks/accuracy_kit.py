"""What the accuracy benchmarks share: the recordings, and the error of a repair."""

import argparse
from collections.abc import Iterator
from pathlib import Path

import mne
import numpy as np

SECONDS = 60
BENCH = Path(__file__).resolve().parents[2] / "shared" / "recordings" / "bench"


def command_line(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("folder", nargs="?", type=Path, default=BENCH, help="of *_raw.fif files")
    return parser


def recordings(folder: Path) -> Iterator[tuple[str, mne.io.BaseRaw]]:
    """Yield each recording's name and first minute, unfiltered."""
    mne.set_log_level("ERROR")
    if not (paths := sorted(folder.glob("*_raw.fif"))):
        raise SystemExit(f"No *_raw.fif in {folder}.")
    for path in paths:
        raw = mne.io.read_raw_fif(path, preload=True).pick("eeg", exclude="bads")
        raw.crop(0, min(SECONDS, raw.times[-1])).set_annotations(None)
        yield path.name.removesuffix("_raw.fif"), raw


def nmse(
    raw: mne.io.BaseRaw, repaired: mne.io.BaseRaw, names: list[str], hidden: np.ndarray
) -> np.ndarray:
    """Return each channel's error over its power, in the hidden samples, from 0.5 to 45 Hz."""
    sfreq, truth = raw.info["sfreq"], raw.get_data(names)
    visible = raw.get_data([name for name in raw.ch_names if name not in names])

    def power(signal: np.ndarray) -> np.ndarray:
        band = mne.filter.filter_data(signal, sfreq, 0.5, min(45, 0.4 * sfreq))
        return np.square(band[:, hidden]).sum(axis=1)

    return power(repaired.get_data(names) - truth) / power(truth - visible.mean(axis=0))
