"""Score ZUNA's three fills, and kriging's, on recordings with three channels hidden at a time.

python -m benchmarks.zuna_fills CHECKPOINT RECORDING...
"""

import argparse
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import mne
import numpy as np

import nasion
from nasion.zuna.recipes import SFREQ
from nasion.zuna.windows import OVERLAP, STRIDE

BANDS = {"delta": (1, 4), "theta": (4, 8), "alpha": (8, 13), "beta": (13, 30), "gamma": (30, 45)}
N_HIDDEN = 3


class Scores(NamedTuple):
    """Geometric means over the hidden channels, against the mean of the visible ones."""

    nmse: float  # 1 to 45 Hz
    power: np.ndarray  # in each band, over the true power
    join: float  # the RMS step where a window begins or ends, over a usual one, for all together


def score(raws: Sequence[mne.io.BaseRaw], **options: Any) -> Scores:
    """The same channels are hidden whatever the options."""
    rng, rows = np.random.default_rng(0), []
    for number, raw in enumerate(raws):
        if options.get("fill") == "draw":
            options["seed"] = number  # or all would have the same noise at their joins
        hidden = rng.choice(len(raw.ch_names), N_HIDDEN, replace=False)
        names = [raw.ch_names[row] for row in hidden]
        repair = nasion.reconstruct(raw, bad_channels=names, check=False, **options).raw
        both = np.array([raw.get_data(hidden), repair.get_data(hidden)])
        both -= np.delete(raw.get_data(), hidden, axis=0).mean(axis=0)
        rows += _compare(both, raw.info["sfreq"]).T.tolist()
    nmse, _, *power = np.exp(np.log(rows).mean(axis=0))
    return Scores(nmse, np.array(power), np.sqrt(np.mean(rows, axis=0)[1]))


def _compare(both: np.ndarray, sfreq: float) -> np.ndarray:
    true, rebuilt = mne.filter.filter_data(both, sfreq, 1, 45)
    nmse = (rebuilt - true).var(axis=1) / true.var(axis=1)
    powers = [mne.filter.filter_data(both, sfreq, *band).var(axis=2) for band in BANDS.values()]
    steps = np.diff(both[1]) ** 2
    onsets = np.arange(STRIDE, steps.shape[1] * SFREQ / sfreq - 2 * OVERLAP, STRIDE)
    edges = np.ceil(np.r_[onsets, onsets + OVERLAP] * sfreq / SFREQ).astype(int) - 1
    joins = steps[:, edges].mean(axis=1) / steps.mean(axis=1)
    return np.array([nmse, joins, *(power[1] / power[0] for power in powers)])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkpoint")
    parser.add_argument("recordings", nargs="+", type=Path)
    parser.add_argument("--repeats", type=int, default=4, help="sets hidden in each recording")
    given = parser.parse_args()
    mne.set_log_level("ERROR")
    raws = [mne.io.read_raw(path, preload=True).pick("eeg") for path in given.recordings]
    print(f"| Model | `fill` | NMSE | Power: {', '.join(BANDS)} | Step at a join |")
    print("|---|---|--:|---|--:|")
    zuna = [(given.checkpoint, fill) for fill in ("scaled", "mean", "draw")]
    for model, fill in [("spline", "mean"), ("kriging", "scaled"), *zuna]:
        nmse, power, join = score(given.repeats * raws, model=model, fill=fill, precision="float32")
        powers = ", ".join(f"{share:.2f}" for share in power)
        print(f"| {Path(model).name} | `{fill}` | {nmse:.2f} | {powers} | {join:.2f} |")


if __name__ == "__main__":
    main()
