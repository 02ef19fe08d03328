"""A live stream, played from a recording of a minute or more, in which one electrode comes loose.

python examples/live.py sub-01.edf

For an amplifier that speaks LSL, run `nasion live --source NAME --detect` instead.
"""

import common
import matplotlib.pyplot as plt
import mne
import numpy as np

import nasion

args = common.arguments(__doc__)
raw = mne.io.read_raw(args.inputs[0]) if args.inputs else nasion.simulate(60)
sfreq = raw.info["sfreq"]

# Learn this head from the first 40 s, while all electrodes work.
calibration = nasion.calibrate(raw.copy().crop(0, 40))
live = calibration.live(detect=True)

truth = raw.get_data(tmin=40, tmax=55)
times = np.arange(truth.shape[1]) / sfreq
name = calibration.channels[len(calibration.channels) // 2]
row, loose = raw.ch_names.index(name), (times > 3) & (times < 10)
stream = truth.copy()
stream[row, loose] += np.random.default_rng(0).normal(0, 150e-6, loose.sum())

repaired = []
for chunk in np.array_split(stream, 750, axis=1):  # 20 ms each, as an amplifier sends them
    repaired.append(live.push(chunk))
    for change in live.changes:
        print(change)
repaired = np.hstack(repaired)

figure, axes = plt.subplots(2, figsize=(8, 3.5), sharex=True, sharey=True, layout="constrained")
level = truth[row].mean()
for ax, data, title in zip(axes, [stream, repaired], ["as it comes", "repaired"], strict=True):
    ax.plot(times, 1e6 * (data[row] - level), linewidth=0.5, label=f"{name}, {title}")
    ax.plot(times, 1e6 * (truth[row] - level), linewidth=0.5, label="Without the fault")
    ax.set(ylabel="µV", ylim=(-150, 150))
    ax.legend(loc="upper right", fontsize=8)
axes[1].set_xlabel("Seconds")
common.save_picture(figure, "live")
