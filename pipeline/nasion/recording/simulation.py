"""A made-up recording, for the demo and for tests. It shows that nasion runs, not how well."""

import mne
import numpy as np
import scipy

TEN_TWENTY = "Fp1 Fp2 F7 F3 Fz F4 F8 T7 C3 Cz C4 T8 P7 P3 Pz P4 P8 O1 O2"
SOURCES = 60


def simulate(
    seconds: float = 60, sfreq: float = 256, n_channels: int = 19, seed: int = 0
) -> mne.io.RawArray:
    """Make up a recording to try nasion on: brain-like noise, alpha and blinks.

    Parameters
    ----------
    seconds : float
        Its length.
    sfreq : float
        The sampling rate in Hz.
    n_channels : int
        Up to 64 standard electrodes, those of the 10-20 system first.
    seed : int
        Each gives another recording.

    Returns
    -------
    raw : mne.io.RawArray
    """
    rng = np.random.default_rng(seed)
    dense = mne.channels.make_standard_montage("biosemi64").ch_names
    info = mne.create_info(
        list(dict.fromkeys(TEN_TWENTY.split() + dense))[:n_channels], sfreq, "eeg"
    )
    info.set_montage("colin27_1005")
    info["description"] = "Simulated by nasion: not a real recording."
    positions = np.array([channel["loc"][:3] for channel in info["chs"]])
    times = np.arange(round(seconds * sfreq)) / sfreq

    def field(centre: np.ndarray | list[float], width: float) -> np.ndarray:
        return np.exp(-((positions - centre) ** 2).sum(axis=1) / (2 * width**2))

    def background(rows: int) -> np.ndarray:
        pole = np.exp(-2 * np.pi * 4 / sfreq)
        return scipy.signal.lfilter(
            [np.sqrt(1 - pole**2)], [1, -pole], rng.normal(size=(rows, len(times)))
        )

    centres = rng.normal([0, 0.01, 0.07], [0.04, 0.05, 0.03], (SOURCES, 3))
    data = np.array([field(centre, 0.045) for centre in centres]).T @ background(SOURCES) * 7e-6
    for side in (-0.03, 0.03):
        waxing = 1 + np.sin(2 * np.pi * rng.uniform(0.1, 0.3) * times)
        alpha = waxing * np.sin(2 * np.pi * rng.uniform(9.5, 10.5) * times)
        data += np.outer(field([side, -0.07, 0.06], 0.055), alpha) * 12e-6
    blinks = np.exp(-(((times % 7.3 - 3) / 0.08) ** 2))
    data += np.outer(field([0, 0.1, 0.01], 0.05), blinks) * 110e-6
    data += background(len(data)) * 1e-6 + rng.normal(0, 0.5e-6, data.shape)
    return mne.io.RawArray(data, info, verbose="error")
