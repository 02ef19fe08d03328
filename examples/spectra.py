"""Resting-state spectra, before and after repair.

python examples/spectra.py rest/*.edf
"""

import common
import matplotlib.pyplot as plt
import mne
import numpy as np

import nasion

args = common.arguments(__doc__)
paths = args.inputs or common.simulated_study("spectra", 3)

figure, axes = plt.subplots(1, 2, figsize=(8, 3), sharey=True, layout="constrained")
for path in paths:
    # The default fill keeps each band's power, so rebuilt channels can stay in a spectrum.
    result = nasion.reconstruct(path, detect=True, reject=True)
    print(f"{path.name}: {result.summary['verdict']}.", result.summary["message"])
    if result.summary["verdict"] == "unusable":
        continue
    rebuilt = {one["channel"] for one in result.summary["rebuilt"] if one["whole"]}
    eeg = [name for name in result.raw.ch_names if name not in result.summary["passed"]]
    for raw, ax in zip([mne.io.read_raw(path), result.raw], axes, strict=True):
        # Welch's method in pieces of 2 s. It leaves out what lies under a BAD annotation.
        spectrum = raw.compute_psd(fmin=1, fmax=45, picks=eeg, n_fft=round(2 * raw.info["sfreq"]))
        decibels = 10 * np.log10(spectrum.get_data(exclude=[]) * 1e12)
        for name, power in zip(spectrum.ch_names, decibels, strict=True):
            colour, layer = ("C1", 3) if name in rebuilt else ("0.7", 2)
            ax.plot(spectrum.freqs, power, color=colour, zorder=layer, linewidth=0.8)

axes[0].set(title="As recorded: bad channels in orange", xlabel="Hz", ylabel="dB re 1 µV²/Hz")
axes[1].set(title="Repaired", xlabel="Hz")
common.save_picture(figure, "spectra")
