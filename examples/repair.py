"""One repair, with nothing marked by hand.

python examples/repair.py sub-01.edf
"""

import common
import matplotlib.pyplot as plt
import mne
import numpy as np

import nasion

args = common.arguments(__doc__)
if args.inputs:
    raw = mne.io.read_raw(args.inputs[0])
else:
    raw = nasion.simulate(60)
    since = raw.times - 1.5
    raw.apply_function(lambda x: 0 * x, ["Cz"])
    raw.apply_function(lambda x: x + np.random.default_rng(0).normal(0, 40e-6, x.shape), ["F4"])
    raw.apply_function(lambda x: x + 250e-6 * (since > 0) * np.exp(-abs(since) / 0.25), ["P3"])

result = nasion.reconstruct(raw, detect=True)
print(result)
result.report(common.OUTPUT / "repair.html")

names = [name for name in raw.ch_names if name not in result.summary["passed"]][:19]
before, after = (x.get_data(names, tmax=5) * 1e6 for x in (raw, result.raw))
times, levels = raw.times[: before.shape[1]], -110 * np.arange(len(names))
figure, axes = plt.subplots(1, 2, figsize=(9, 3.6), sharey=True, layout="constrained")
for ax, data, colour in zip(axes, [before, after], ["C3", "C0"], strict=True):
    traces = (data - np.median(data, axis=1, keepdims=True)).T + levels
    ax.plot(times, traces, color="0.45", linewidth=0.4)
    ax.plot(times, np.where((before != after).T, traces, np.nan), color=colour, linewidth=0.7)
    ax.set(xlabel="Seconds", xlim=(0, 5))
    ax.set_yticks(levels, names, fontsize=7)
axes[0].set_title("As recorded, with the faults that were found")
axes[1].set_title("Repaired: no other sample has changed")
common.save_picture(figure, "repair")
