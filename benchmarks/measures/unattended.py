"""Score `detect=True` from end to end, when nobody marks anything.

    python -m benchmarks.measures.unattended FOLDER [--pyprep]

One fault at a time is put into a real recording, at a multiple of its typical amplitude.

The first table has faults that can be mended. Its figure is the spoiled channels' squared error,
over the error when nasion is told exactly which samples to rebuild. 1 is as good as a perfect list
of marks; under 1 needs the sound part of a faulty channel to be kept. It is capped at 100.
`--pyprep` scores PyPREP and MNE's spline instead.

The second has what cannot be mended. Its figure is the share of the spoiled time that comes back
under a BAD annotation of all channels, or 1 if the verdict is `unusable`. `kept` is the share of
the other time that does not, and `clean` that of the untouched recording.
"""

import argparse
import contextlib
from pathlib import Path

import mne
import numpy as np

import nasion
from benchmarks.measures.accuracy import geometric_mean, load


class Spoiler:
    """Each fault returns the spoiled data, and booleans of the samples that it spoiled."""

    def __init__(self, raw, seed, size):
        self.clean, self.times, self.sfreq = raw.get_data(), raw.times, raw.info["sfreq"]
        self.positions = np.array([channel["loc"][:3] for channel in raw.info["chs"]])
        self.size = size * np.median((self.clean - self.clean.mean(axis=0)).std(axis=1))
        self.rng = np.random.default_rng(seed)

    def noise(self, slope=0.5, high=np.inf):
        """Independent on each channel, with an amplitude spectrum of 1 / f**slope."""
        hertz = np.fft.rfftfreq(len(self.times), 1 / self.sfreq)
        shape = (hertz >= 0.3) * (hertz <= high) / hertz.clip(0.3) ** slope
        noise = np.fft.irfft(
            np.fft.rfft(self.rng.normal(size=self.clean.shape)) * shape, len(self.times)
        )
        return self.size * noise / noise.std()

    def where(self, share=1, *stretches):
        """A share of the channels, throughout or in (start as a share of the length, seconds)."""
        rows = self.rng.permutation(len(self.clean)) < max(1, round(share * len(self.clean)))
        since = [(self.times - start * self.times[-1], seconds) for start, seconds in stretches]
        during = (
            np.any([(t >= 0) & (t < seconds) for t, seconds in since], axis=0)
            if since
            else self.times >= 0
        )
        return np.outer(rows, during)

    def put(self, data, where):
        return np.where(where, data, self.clean), where

    def few_noisy(self):
        return self.put(self.clean + 5 * self.noise(), self.where(0.1))

    def most_noisy(self):
        return self.put(self.clean + 5 * self.noise(), self.where(0.6))

    def most_dead(self):
        return self.put(0.005 * self.noise(0), self.where(0.6))

    def sweat(self):
        return self.put(self.clean + 8 * self.noise(2), self.where(0.15))

    def hiss(self):
        return self.put(self.clean + 5 * self.noise(-0.5, 100), self.where(0.1))

    def hum_and_noise(self):
        hum = 40 * self.size * np.sin(2 * np.pi * 50 * self.times)
        return self.put(self.clean + hum + 5 * self.noise(), self.where(0.1))

    def loose_halfway(self):
        return self.put(2 * self.noise(), self.where(0.1, (0.5, np.inf)))

    def huge_pops(self):
        swing = 0.03 * np.sin(2 * np.pi * 3 * self.times)
        return self.put(self.clean + swing, self.where(0.1, (0.2, 0.7), (0.7, 0.7)))

    def blackout(self):
        return self.put(0, self.where(1, (0.4, 4)))

    def cap_pulled(self):
        return self.put(self.clean + 15 * self.noise(), self.where(1, (0.4, 4)))

    def movement(self):
        field = self.positions @ self.rng.normal(size=3)
        field = (field - field.mean()) / field.std() + 0.4 * self.rng.normal(size=len(field))
        wave = np.outer(field, 20 * self.noise(0, 6)[0])
        return self.put(self.clean + wave, self.where(1, (0.2, 1.5), (0.5, 1.5), (0.8, 1.5)))

    def all_noise(self):
        return self.put(5 * self.noise(), self.where())


MENDABLE = [
    "few_noisy",
    "most_noisy",
    "most_dead",
    "sweat",
    "hiss",
    "hum_and_noise",
    "loose_halfway",
    "huge_pops",
]
LOST = {"blackout": {}, "cap_pulled": {}, "movement": {"reject": True}, "all_noise": {}}


def by_nasion(raw):
    return nasion.reconstruct(raw, detect=True, check=False).raw


def by_pyprep(raw):
    import pyprep

    noisy = pyprep.NoisyChannels(raw.copy(), random_state=0, ransac=False)
    noisy.find_all_bads()
    raw.info["bads"] = noisy.get_bads()
    return raw.interpolate_bads()


def mended(raw, data, where, repair):
    rows, sfreq = where.any(axis=1), raw.info["sfreq"]

    def error(repaired):
        miss = repaired.get_data()[rows] - raw.get_data()[rows]
        return geometric_mean(
            (mne.filter.filter_data(miss, sfreq, 0.5, min(45, 0.4 * sfreq)) ** 2).sum(axis=1)
        )

    spoiled = mne.io.RawArray(data, raw.info)
    told = nasion.reconstruct(spoiled, mask=where, check=False).raw
    with contextlib.suppress(ValueError):  # a refusal leaves the recording as it was
        spoiled = repair(spoiled.copy())
    return min(error(spoiled) / error(told), 100)


def rejected(raw, data, options):
    """Booleans of the samples that the result tells its user to do without."""
    try:
        result = nasion.reconstruct(
            mne.io.RawArray(data, raw.info), detect=True, check=False, **options
        )
    except nasion.InputError as error:
        print("refused:", error)
        return np.zeros(raw.n_times, bool)
    found = np.full(raw.n_times, result.summary.get("verdict") == "unusable")
    for one in result.raw.annotations:
        if one["description"].upper().startswith("BAD") and not one.get("ch_names"):
            since = raw.times - (one["onset"] - result.raw.first_time)
            found |= (since >= 0) & (since < one["duration"])
    return found


def table(folder, columns, row_of, mean):
    print(f"{'':16}", *(f"{name:>13}" for name in columns))
    rows = []
    for path in sorted(Path(folder).glob("*_raw.fif")):
        rows.append(row_of(load(path)))
        print(f"{path.name[:-8]:16}", *(f"{figure:13.2f}" for figure in rows[-1]), flush=True)
    print(f"{'all':16}", *(f"{figure:13.2f}" for figure in mean(rows, axis=0)))
    return dict(zip(columns, mean(rows, axis=0), strict=True))


def score_mending(folder, repair=by_nasion, seed=0, size=1):
    def row_of(raw):
        return [
            mended(raw, *getattr(Spoiler(raw, seed, size), name)(), repair) for name in MENDABLE
        ]

    return table(folder, MENDABLE, row_of, geometric_mean)


def score_rejecting(folder, seed=0, size=1):
    def row_of(raw):
        caught, kept = [], []
        for name, options in LOST.items():
            data, where = getattr(Spoiler(raw, seed, size), name)()
            found = rejected(raw, data, options)
            caught.append(found[where[0]].mean())
            kept += [] if where.all() else [1 - found[~where[0]].mean()]
        return [*caught, np.mean(kept), 1 - rejected(raw, raw.get_data(), {}).mean()]

    return table(folder, [*LOST, "kept", "clean"], row_of, np.mean)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", help="folder of *_raw.fif recordings with positions")
    parser.add_argument("--pyprep", action="store_true")
    args = parser.parse_args()
    mne.set_log_level("ERROR")
    figures = score_mending(args.folder, by_pyprep if args.pyprep else by_nasion)
    ratios = list(figures.values())
    print(f"over all faults {geometric_mean(ratios):.2f}, the worst {max(ratios):.2f}")
    if not args.pyprep:
        score_rejecting(args.folder)
