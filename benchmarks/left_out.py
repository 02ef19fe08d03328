"""How much the constants flatter: choose them on all recordings but one, and score that one.

Each constant is tried below and above its value, one at a time. Lower is better in every measure.
"""

from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from unittest import mock

import mne
import numpy as np
from scipy.spatial.distance import cdist
from scipy.stats import gmean

import nasion
from benchmarks import accuracy, calibration
from benchmarks.accuracy_kit import command_line, nmse, recordings
from nasion.summary import BANDS

Raw = mne.io.BaseRaw


def in_spans(raw: Raw, rng: np.random.Generator) -> float:
    """The error over the spline's."""
    return accuracy.ratio([accuracy.trial(raw, accuracy.draw(raw, 0.1, rng), True)])


def figure_of_spans(raw: Raw, rng: np.random.Generator) -> float:
    """The typical factor between a span's expected error and its true one, in clusters."""
    places, factors = np.array([one["loc"][:3] for one in raw.info["chs"]]), []
    starts = np.linspace(2, raw.times[-1] - 4, 4).round()
    rings = cdist(rng.choice(places, 4), places).argsort()[:, : 1 + len(places) // 8]
    clusters = [np.take(raw.ch_names, ring).tolist() for ring in rings]
    marks = [
        (at, at + 2, name) for at, names in zip(starts, clusters, strict=True) for name in names
    ]
    result = nasion.reconstruct(raw, bad_spans=marks)
    told = {one["channel"]: iter(one["span_nmse"]) for one in result.summary["rebuilt"]}
    for start, names in zip(starts, clusters, strict=True):
        true = nmse(raw, result.raw, names, (raw.times >= start) & (raw.times < start + 2))
        factors += [*(true / [next(told[name]) for name in names])]
    return np.exp(np.mean(abs(np.log(factors))))


def power_of_a_draw(raw: Raw, rng: np.random.Generator) -> float:
    """The typical factor between a band's power and its true one."""
    names = accuracy.draw(raw, 0.2, rng)
    drawn = nasion.reconstruct(raw, bad_channels=names, fill="draw", check=False).raw
    both = np.array([x.get_data(names) for x in (drawn, raw)])
    both -= raw.copy().drop_channels(names).get_data().mean(axis=0)
    powers = [
        mne.filter.filter_data(both, raw.info["sfreq"], *x).var(axis=2) for x in BANDS.values()
    ]
    return np.exp(np.mean([abs(np.log(ours / true)) for ours, true in powers]))


def calibrated(raw: Raw, rng: np.random.Generator) -> float:
    """The error over the spline's."""
    first, second = (mne.io.RawArray(x, raw.info) for x in np.array_split(raw.get_data(), 2, 1))
    repair = partial(calibration.in_a_file, nasion.calibrate(first))
    return calibration.trial(repair, second, accuracy.draw(raw, 0.2, rng))[0]


MEASURES: dict[Callable[[Raw, np.random.Generator], float], dict[str, tuple]] = {
    in_spans: {
        "covariance.EXTRA_NOISE_SHARE": (0.03, 0.3),
        "covariance.FIELD_SHARE": (0.03, 0.2),
        "covariance.FULL_SAMPLE_SHRINKAGE": (0.5, 1),
        "covariance.NEIGHBOUR_LAG_SHARE": (0.2, 0.8),
    },
    figure_of_spans: {"expected_error.MOMENT_SHARES": ((0.7, 0.15, 0.15), (0.2, 0.4, 0.4))},
    power_of_a_draw: {
        "fills.SCALED_SHARE": (0.1, 0.5),
        "spatial_fit.KRIGED_POWER_SHARE": (0.2, 0.6),
    },
    calibrated: {"blend.PRIOR_STRENGTH": (0.2, 1.5)},
}


def main() -> None:
    raws = [
        raw.filter(0.5, None) for _, raw in recordings(command_line(__doc__).parse_args().folder)
    ]
    for measure, constants in MEASURES.items():
        others = {
            f"{name} = {value}": mock.patch(f"nasion.repair.{name}", value)
            for name, values in constants.items()
            for value in values
        }
        scores = []
        for label, setting in ({"as they are": nullcontext()} | others).items():
            with setting:
                scores.append([measure(raw, np.random.default_rng(0)) for raw in raws])
            print(f"  {label:50}{gmean(scores[-1]):.3f}", flush=True)
        logs = np.log(scores)
        chosen = (logs.sum(axis=1, keepdims=True) - logs).argmin(axis=0)
        left_out = np.exp(logs[chosen, range(len(raws))].mean())
        print(f"{measure.__name__}: {gmean(scores[0]):.3f} as they are, {left_out:.3f} left out")


if __name__ == "__main__":
    main()
