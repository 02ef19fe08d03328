"""Faults to put into a recording, each from slight (size 0) to gross (size 1)."""

import mne
import numpy as np
from scipy.signal import lfilter
from scipy.spatial.distance import cdist

KINDS = (
    "flat",
    "dropouts",
    "saturated",
    "white noise",
    "slow noise",
    "mains",
    "pops",
    "unrelated",
    "gain",
    "bridged",
)


def spoil(
    raw: mne.io.BaseRaw, faults: list[tuple[str, float]], rng: np.random.Generator
) -> tuple[mne.io.RawArray, dict[str, str]]:
    """Give each (kind, size) a channel at random. Returns a copy, and the kinds by channel."""
    data, sfreq, times = raw.get_data(), raw.info["sfreq"], raw.times
    waves = mne.filter.filter_data(data, sfreq, 1, None)
    usual = np.median(waves.std(axis=1))
    positions = np.array([channel["loc"][:3] for channel in raw.info["chs"]])
    free, kinds = list(rng.permutation(len(data))), {}

    def unit(signal: np.ndarray) -> np.ndarray:
        return usual * signal / signal.std()

    for kind, size in faults:
        rows = [free.pop()]
        channel, wave, white = data[rows[0]], waves[rows[0]], rng.normal(size=len(times))
        loudness = 0.5 * 20**size  # from half a usual channel's amplitude to ten times
        match kind:
            case "flat":
                channel[:] = channel.mean() + 0.05 * (1 - size) * unit(white)
            case "dropouts":
                channel[times % 5 < 1 + 3 * size] = channel.mean()
            case "saturated":
                channel[:] = channel.clip(*np.quantile(channel, [0, 0.98 - 0.6 * size]))
            case "white noise":
                channel += loudness * unit(white)
            case "slow noise":
                channel += loudness * unit(lfilter([1], [1, -np.exp(-2 * np.pi / sfreq)], white))
            case "mains":
                channel += 2 * loudness * unit(np.sin(2 * np.pi * 50 * times))
            case "pops":
                pops = white * (rng.random(len(times)) < 1 / sfreq)
                channel += loudness * unit(lfilter([1], [1, -np.exp(-10 / sfreq)], pops))
            case "unrelated":
                share = 0.5 + 0.5 * size  # of the power, taken from another time
                channel += (np.sqrt(1 - share) - 1) * wave + np.sqrt(share) * wave[::-1]
            case "gain":
                channel *= 2 * 5**size
            case "bridged":
                rows.append(free.pop(cdist(positions[rows], positions[free]).argmin()))
                apart = data[rows] - data[rows].mean(axis=0)
                data[rows] -= (0.8 + 0.2 * size) * apart
        kinds |= {raw.ch_names[row]: kind for row in rows}
    return mne.io.RawArray(data, raw.info), kinds
