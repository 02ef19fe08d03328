"""A clinic's folder of EDFs, bipolar ones too. Each comes back as the same EDF.

python examples/clinic.py ward/
"""

import common
import matplotlib.pyplot as plt
import mne
import numpy as np

import nasion


def every_other_bipolar(raw, seed):
    return raw if seed % 2 else common.double_banana(raw)


args = common.arguments(__doc__)
inputs = args.inputs or common.simulated_study("clinic", 2, 30, every_other_bipolar)

# No `reject` here: a seizure is loud too. Read the reports before anyone reads the EEG.
table = nasion.reconstruct_study(inputs, common.OUTPUT / "clinic", detect=True, report=True)
rows = table.to_pylist()  # those that need a look come first
for row in rows:
    print(f"{row['recording']}: {row['verdict'] or row['status']}. {row['message']}")
print(f"Open {common.OUTPUT / 'clinic/nasion-summary.html'} in a browser.")

# The first five seconds of the first recording, before and after.
first = next(row for row in rows if row["output"])
given = inputs[0] if inputs[0].is_dir() else inputs[0].parent
paths = given / first["recording"], common.OUTPUT / "clinic" / first["output"]
figure, axes = plt.subplots(1, 2, figsize=(8, 4), sharey=True, layout="constrained")
for path, ax, title in zip(paths, axes, ["As recorded", "Repaired"], strict=True):
    raw = mne.io.read_raw(path).crop(0, 5).load_data().pick("eeg")
    traces = mne.filter.detrend(raw.get_data(units="uV"))
    levels = -100 * np.arange(len(traces))
    ax.plot(raw.times, traces.T + levels, color="0.2", linewidth=0.4)
    ax.set(title=f"{title}: {first['recording']}", xlabel="Seconds")
    ax.set_yticks(levels, raw.ch_names, fontsize=7)
common.save_picture(figure, "clinic")
