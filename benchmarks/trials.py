"""Repair single trials, beside autoreject: faults are put into real epochs, and then averaged.

A second table adds a movement of the whole cap to an eighth of the trials.
"""

import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import mne
import numpy as np
from autoreject import AutoReject
from pyprep import NoisyChannels
from scipy.stats import gmean

import nasion
from benchmarks.accuracy_kit import command_line, recordings

SPOILT = 0.4  # share of the epochs, each on up to three channels
MOVED = 1 / 8
SIZES = 100e-6, 400e-6  # volts


def real_epochs(folder: Path) -> Iterator[tuple[str, mne.BaseEpochs]]:
    """A visual task's own trials, and seconds of the other recordings that are long enough."""
    if (task := folder.parent / "formats/eeglab/eeglab_data.set").exists():
        raw = mne.io.read_raw(task, preload=True).drop_channels(["EOG1", "EOG2"]).filter(1, 40)
        events, _ = mne.events_from_annotations(raw, {"square": 1})
        yield "visual task", mne.Epochs(raw, events, None, -0.2, 0.8, None, preload=True)
    for name, raw in recordings(folder):
        if raw.times[-1] > 40:
            yield name, mne.make_fixed_length_epochs(raw.filter(1, 40), 1, preload=True)


def spoiled(epochs: mne.BaseEpochs, rng: np.random.Generator) -> mne.BaseEpochs:
    data, since = (copy := epochs.copy()).get_data(copy=False), epochs.times - epochs.tmin
    for trial in rng.choice(len(data), round(SPOILT * len(data)), replace=False):
        for row in rng.choice(data.shape[1], rng.integers(1, 4), replace=False):
            size, onset = rng.choice([-1, 1]) * rng.uniform(*SIZES), rng.uniform(0.1, 0.7)
            data[trial, row] += size * rng.choice(
                [
                    np.exp(-abs(since - onset) / 0.2) * (since > onset),  # a pop
                    1.0 * (since > onset),  # a step
                    0.3 * rng.normal(size=len(since)),  # hiss
                ]
            )
    return copy


def moved(epochs: mne.BaseEpochs, rng: np.random.Generator) -> mne.BaseEpochs:
    """A slow wave with a broad field, and a part that differs from electrode to electrode."""
    data, since = (copy := epochs.copy()).get_data(copy=False), epochs.times - epochs.tmin
    positions = np.array([channel["loc"][:3] for channel in epochs.info["chs"]])
    for trial in rng.choice(len(data), round(MOVED * len(data)), replace=False):
        field = positions @ rng.normal(size=3)
        field = (field - field.mean()) / field.std() + 0.4 * rng.normal(size=len(field))
        wave = np.sin(2 * np.pi * (rng.uniform(1, 4) * since + rng.random()))
        data[trial] += rng.uniform(*SIZES) * np.outer(field, wave)
    return copy


def with_nasion(epochs: mne.BaseEpochs, reject: bool = False) -> mne.BaseEpochs:
    result = nasion.reconstruct(epochs, detect=True, reject=reject)
    return result.raw.drop(result.summary["left_epochs"])


def with_autoreject(epochs: mne.BaseEpochs) -> mne.BaseEpochs:
    return AutoReject(random_state=0, verbose=False).fit_transform(epochs)


def with_pyprep_too(epochs: mne.BaseEpochs) -> mne.BaseEpochs:
    finder = NoisyChannels(mne.io.RawArray(np.hstack(epochs.get_data()), epochs.info), ransac=False)
    finder.find_all_bads()
    epochs.info["bads"] = list(map(str, finder.get_bads()))
    return with_autoreject(epochs.interpolate_bads())


def scores(tool, clean: mne.BaseEpochs, damaged: mne.BaseEpochs) -> list[float]:
    """The µV by which the average is off, the share of trials kept, and the seconds."""
    started = time.perf_counter()
    repaired = tool(damaged.copy())
    seconds = time.perf_counter() - started
    off = repaired.get_data().mean(axis=0) - clean.get_data().mean(axis=0)
    return [1e6 * np.sqrt(np.mean(off**2)), len(repaired) / len(clean), seconds]


def main() -> None:
    mne.set_log_level("ERROR")
    folder, unrepaired = command_line(__doc__).parse_args().folder, mne.BaseEpochs.copy
    _table(folder, [spoiled], unrepaired=unrepaired, nasion=with_nasion, autoreject=with_autoreject)
    tools = {
        "nasion, reject": partial(with_nasion, reject=True),
        "PyPREP, autoreject": with_pyprep_too,
    }
    _table(folder, [spoiled, moved], unrepaired=unrepaired, **tools)


def _table(folder: Path, faults: list, **tools) -> None:
    print(f"{'µV off, kept, seconds':22}", *(f"{name:>19}" for name in tools))
    table = {}
    for name, clean in real_epochs(folder):
        damaged, rng = clean, np.random.default_rng(0)
        for fault in faults:
            damaged = fault(damaged, rng)
        table[name] = [scores(tool, clean, damaged) for tool in tools.values()]
        _show(name, table[name])
    _show("geometric mean", gmean(list(table.values())))


def _show(name: str, row: list) -> None:
    print(f"{name:22}", *("  {:5.2f} {:4.0%} {:6.2f}".format(*cell) for cell in row), flush=True)


if __name__ == "__main__":
    main()
