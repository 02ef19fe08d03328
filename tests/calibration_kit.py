"""A head whose electrodes have gains and places of their own, which positions cannot tell."""

from functools import cache
from itertools import pairwise

import mne
import numpy as np

import nasion
from nasion.recording.simulation import simulate

SFREQ = 128
CHAINS = ["Fp1 F7 T7 P7 O1", "Fp1 F3 C3 P3 O1", "Fp2 F8 T8 P8 O2", "Fp2 F4 C4 P4 O2", "Fz Cz Pz"]
BANANA = [f"{a}-{b}" for chain in CHAINS for a, b in pairwise(chain.split())]


@cache
def _session(seed, sfreq):
    raw, rng = simulate(50, sfreq, seed=seed), np.random.default_rng(seed)
    mixing = np.diag(rng.uniform(0.6, 1.4, 19)) + rng.normal(0, 0.05, (19, 19))
    return mixing @ raw.get_data(), raw.info


def runs(seed=0, sfreq=SFREQ):
    """Return two runs of one session: 30 s to calibrate on, and 20 s to repair."""
    data, info = _session(seed, sfreq)
    return [mne.io.RawArray(part.copy(), info) for part in np.split(data, [30 * sfreq], axis=1)]


@cache
def calibration_of(seed=0, sfreq=SFREQ):
    return nasion.calibrate(runs(seed, sfreq)[0])


def derived(raw, pairs):
    """Return the channels of some names, such as F3-C3, from a recording of their electrodes."""
    data = [np.subtract(*raw.get_data(pair.split("-"))) for pair in pairs]
    return mne.io.RawArray(data, mne.create_info(pairs, raw.info["sfreq"], "eeg"))


def microvolts_off(rebuilt, truth, sfreq=SFREQ):
    """Return the root mean square error from 0.5 to 45 Hz."""
    return 1e6 * np.sqrt(np.mean(mne.filter.filter_data(rebuilt - truth, sfreq, 0.5, 45) ** 2))
