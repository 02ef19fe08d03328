"""What a calibration does for a repair, from a file and live, and what a wrong one does.

    python -m benchmarks.calibration [FOLDER] [--columns calibrated live]

The first half of each recording, up to 60 s, is the calibration. In the second a fifth of the
channels is hidden, twice at random. A figure is the squared error from 0.5 to 45 Hz over that of
MNE's spline. "Another head" is the same calibration with its channels mirrored and given other
gains. `told` is the expected error in µV over the true one.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import mne
import numpy as np
from scipy.spatial.distance import cdist
from scipy.stats import gmean

import nasion
from benchmarks.accuracy_kit import command_line

DRAWS = 2
CHUNK = 0.02  # seconds
Raw = mne.io.BaseRaw


class Repaired(NamedTuple):
    data: np.ndarray
    expected_uv: dict[str, float]
    weight: float


def in_a_file(calibration: nasion.Calibration | None, raw: Raw, names: list[str]) -> Repaired:
    result = nasion.reconstruct(raw, bad_channels=names, calibration=calibration)
    expected = {one["channel"]: one["expected_uv"] for one in result.summary["rebuilt"]}
    weight = result.summary["calibration"]["weight"] if calibration else np.nan
    return Repaired(result.raw.get_data(names), expected, weight)


def live(calibration: nasion.Calibration, raw: Raw, names: list[str]) -> Repaired:
    stream, data = calibration.live(names), raw.get_data()
    chunks = np.array_split(data, raw.times[-1] // CHUNK, axis=1)
    repaired = np.hstack([stream.push(chunk) for chunk in chunks])
    rows = [raw.ch_names.index(name) for name in names]
    return Repaired(repaired[rows], stream.expected_uv, stream.weight)


def another_head(raw: Raw) -> Raw:
    places = np.array([channel["loc"][:3] for channel in raw.info["chs"]])
    mirrored = cdist(places * [-1, 1, 1], places).argmin(axis=1)
    data, rng = raw.get_data(), np.random.default_rng(0)
    data = (data - data.mean(axis=0))[mirrored] * rng.lognormal(0, 0.2, (len(places), 1))
    return mne.io.RawArray(data, raw.info)


def ten_seconds(raw: Raw) -> Raw:
    return raw.copy().crop(max(0, raw.times[-1] - 10))


COLUMNS: dict[str, tuple[Callable[..., Repaired], Callable[[Raw], Raw] | None]] = {
    "alone": (in_a_file, None),
    "calibrated": (in_a_file, Raw.copy),
    "10 s": (in_a_file, ten_seconds),
    "another head": (in_a_file, another_head),
    "live": (live, Raw.copy),
    "live, another": (live, another_head),
}


def microvolts(error: np.ndarray, sfreq: float) -> np.ndarray:
    return 1e6 * mne.filter.filter_data(error, sfreq, 0.5, 45).std(axis=1)


def trial(repair: Callable[..., Repaired], raw: Raw, names: list[str]) -> list[float]:
    """Return the error over the spline's, the expected error over the true one, and the weight."""
    sfreq, truth, damaged = raw.info["sfreq"], raw.get_data(names), raw.copy()
    damaged[names, :] = np.nan
    repaired = repair(damaged, names)
    spline = raw.copy()
    spline.info["bads"] = names
    theirs = microvolts(spline.interpolate_bads().get_data(names) - truth, sfreq)
    ours = microvolts(repaired.data - truth, sfreq)
    told = [repaired.expected_uv[name] for name in names] / ours
    return [gmean(ours / theirs) ** 2, gmean(told), repaired.weight]


def main() -> None:
    parser = command_line(__doc__)
    parser.add_argument("--columns", nargs="+", choices=COLUMNS, default=list(COLUMNS))
    given = parser.parse_args()
    mne.set_log_level("ERROR")
    print(f"{'error, told, weight':20}", *(f"{name:>17}" for name in given.columns))
    table = []
    for path in sorted(given.folder.glob("*_raw.fif")):
        raw = mne.io.read_raw_fif(path, preload=True).pick("eeg", exclude="bads")
        halves = np.array_split(raw.get_data()[:, : round(120 * raw.info["sfreq"])], 2, axis=1)
        first, second = (mne.io.RawArray(half, raw.info) for half in halves)
        rng, size = np.random.default_rng(0), round(len(raw.ch_names) / 5)
        draws = [rng.choice(raw.ch_names, size, replace=False).tolist() for _ in range(DRAWS)]
        row = []
        for way, change in map(COLUMNS.get, given.columns):
            repair = partial(way, change and nasion.calibrate(change(first)))
            row.append(gmean([trial(repair, second, names) for names in draws]))
        table.append(row)
        _show(path.name.removesuffix("_raw.fif"), row)
    _show("all", gmean(table))


def _show(name: str, row: list[np.ndarray]) -> None:
    print(f"{name:20}", *("  {:5.3f} {:4.2f} {:4.2f}".format(*cell) for cell in row), flush=True)


if __name__ == "__main__":
    main()
