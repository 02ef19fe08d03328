"""An archive, on every core of this machine or on a Ray cluster.

python examples/archive.py /data/archive --ray-address auto

Run it again after a crash, or when recordings have been added: what is up to date is skipped.
"""

from collections import Counter

import common
import matplotlib.pyplot as plt

import nasion

COLOURS = {"good": "C2", "check": "C1", "unusable": "C3"}


def lose_some_time(raw, seed):
    """In every third recording the amplifier stands still, for longer and longer."""
    if seed % 3 == 2:
        raw[:, : round(1.6 * seed * raw.info["sfreq"])] = 0


args = common.arguments(__doc__, ray_address=None)
inputs = args.inputs or common.simulated_study("archive", 12, 30, lose_some_time)

table = nasion.reconstruct_study(
    inputs, common.OUTPUT / "archive", detect=True, reject=True, ray_address=args.ray_address
)
rows = table.to_pylist()
print(dict(Counter(row["verdict"] or row["status"] for row in rows)))
for row in rows:
    if row["verdict"] != "good":
        print(f"{row['recording']}: {row['look_again'] or row['message']}")

figure, ax = plt.subplots(figsize=(8, 3), layout="constrained")
usable = [[100 * row["usable"] for row in rows if row["verdict"] == word] for word in COLOURS]
ax.hist(usable, range(0, 105, 5), stacked=True, color=COLOURS.values(), label=list(COLOURS))
ax.set(xlabel="Usable time, %", ylabel="Recordings")
ax.legend(title="Verdict")
common.save_picture(figure, "archive")
