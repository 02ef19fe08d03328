"""An ERP study, from raw files to a grand average.

python examples/erp.py sub-*.set --event square
"""

import common
import matplotlib.pyplot as plt
import mne

import nasion

args = common.arguments(__doc__, event="target", channel="Pz")
paths = args.inputs or common.simulated_study("erp", 4, 90, common.add_responses)

averages, cap = [], None
for path in paths:
    # 1. Repair first, while a bad electrode is still only in its own channel. `reject` marks
    #    movements as bad, and `channels` gives every subject the first one's cap.
    result = nasion.reconstruct(path, detect=True, reject=True, channels=cap)
    summary, raw = result.summary, result.raw.load_data()
    print(f"{path.name}: {summary['verdict']}.", summary["message"], *summary["reasons"])
    if summary["verdict"] == "unusable":
        continue
    # Some formats call every channel EEG. nasion has passed over those that are not.
    others = [name for name in summary["passed"] if raw.get_channel_types([name]) == ["eeg"]]
    raw.drop_channels(others)
    cap = cap or raw.copy().pick("eeg").ch_names

    # 2. Filter, and take the average reference.
    raw.filter(0.1, 30).set_eeg_reference("average")

    # 3. ICA for the blinks. A rebuilt channel adds no component, and the reference takes one.
    rank = summary["measured_channels"] - 1
    ica = mne.preprocessing.ICA(rank, method="infomax", random_state=0)
    ica.fit(raw.copy().filter(1, None), picks="eeg", decim=max(1, int(raw.info["sfreq"] // 100)))
    frontal = [name for name in cap if "FP" in name.upper()][:1] or cap[:1]
    ica.exclude, _ = ica.find_bads_eog(raw, frontal, threshold=0.5, measure="correlation")
    ica.apply(raw)

    # 4. Cut epochs. MNE drops those under a BAD annotation.
    events, _ = mne.events_from_annotations(raw, {args.event: 1}, regexp=None)
    epochs = mne.Epochs(raw, events, tmin=-0.2, tmax=0.8, picks="eeg", preload=True)
    print(f"  {len(epochs)} of {len(events)} epochs; {len(ica.exclude)} blink components removed")
    averages.append(epochs.average())

grand = mne.grand_average(averages)
grand.save(common.OUTPUT / "grand-ave.fif", overwrite=True)

figure, (curve, head) = plt.subplots(
    1, 2, figsize=(8, 3), width_ratios=[3, 1], layout="constrained"
)
for average in averages:
    curve.plot(grand.times, average.get_data([args.channel], units="uV")[0], color="0.75")
wave = grand.get_data([args.channel], units="uV")[0]
curve.plot(grand.times, wave, color="C0", linewidth=2)
curve.set(xlabel=f"Seconds from {args.event}", ylabel="µV")
curve.set_title(f"{args.channel}: each subject, and the grand average")
mne.viz.plot_topomap(grand.data[:, wave.argmax()], grand.info, axes=head, show=False)
head.set_title(f"At {grand.times[wave.argmax()]:.2f} s")
common.save_picture(figure, "erp")
