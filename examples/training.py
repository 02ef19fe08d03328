"""A training set, and a small classifier on it. Needs no weights.

python examples/training.py study/*.edf --labels "eyes open,eyes closed"

For ZUNA's latents in place of band powers, call `nasion.embed` and take each item's `latent`.
"""

import common
import matplotlib.pyplot as plt
import torch

import nasion

CHANNELS = ["Fp1", "Fp2", "C3", "C4", "P3", "P4", "O1", "O2"]

args = common.arguments(__doc__, labels="eyes open,eyes closed")
paths = args.inputs or common.simulated_study("training", 4, 60, lambda x, _: common.close_eyes(x))

# One Arrow file for each recording, all with the same channels, whatever their caps were.
(folder := common.OUTPUT / "training").mkdir(exist_ok=True)
files = [folder / f"{path.stem}.arrow" for path in paths]
for path, file in zip(paths, files, strict=True):
    windows = nasion.preprocess(path, detect=True, reject=True, channels=CHANNELS, tail="drop")
    nasion.write_windows(windows, file)

labels = args.labels.split(",")
train, test = nasion.EpochDataset(files, labels).split([0.75, 0.25])  # no subject is in both


def features(dataset):
    """Return each labelled window's power up to 32 Hz, in bands of 2 Hz, and its label."""
    items = [item for item in dataset if item["label"] >= 0]
    signals = torch.stack([item["eeg_tokens"].reshape(len(CHANNELS), -1) for item in items])
    power = torch.fft.rfft(signals).abs().square().mean(dim=1)[:, :160]
    bands = power.reshape(len(items), 16, -1).mean(dim=2).log()
    return bands - bands.mean(dim=1, keepdim=True), torch.tensor([item["label"] for item in items])


torch.manual_seed(0)
(x, y), (x_test, y_test) = features(train), features(test)
classifier = torch.nn.Linear(x.shape[1], len(labels))
optimiser = torch.optim.Adam(classifier.parameters(), lr=0.02)
losses = []
for _ in range(100):
    optimiser.zero_grad()
    (loss := torch.nn.functional.cross_entropy(classifier(x), y)).backward()
    optimiser.step()
    held_out = torch.nn.functional.cross_entropy(classifier(x_test), y_test)
    losses.append((loss.item(), held_out.item()))
accuracy = (classifier(x_test).argmax(dim=1) == y_test).float().mean().item()
print(f"{accuracy:.0%} of {len(y_test)} windows of other subjects are classified rightly.")

figure, ax = plt.subplots(figsize=(8, 3), layout="constrained")
ax.plot(losses, label=["Training subjects", "Held-out subjects"])
ax.set(xlabel="Step", ylabel="Cross-entropy")
ax.legend()
common.save_picture(figure, "training")
