import pickle
import re
import shutil
import tracemalloc
from functools import partial
from pathlib import Path

import mne
import numpy as np
import psutil
import pyarrow as pa
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from torch.utils.data import DataLoader, Subset, random_split

import nasion
from benchmarks.dataset import write_long
from nasion import EpochDataset
from nasion.recording.simulation import simulate

FIXTURES = Path(__file__).with_name("fixtures")


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    """Three montages, with 14, 2 and 3 windows. The last ones are whole, short and padded."""
    folder = tmp_path_factory.mktemp("study")
    for name, seconds, channels, tail in [
        ("a", 70, 4, "drop"),
        ("b", 7, 6, "recipe"),
        ("c", 11, 3, "pad"),
    ]:
        windows = nasion.preprocess(simulate(seconds, 256, channels), tail=tail)
        nasion.write_windows(windows, folder / f"{name}.arrow")
    (folder / "._a.arrow").write_text("left by macOS")
    return folder


@pytest.fixture(scope="module")
def copies(tmp_path_factory):
    folder = tmp_path_factory.mktemp("copies")
    return [shutil.copy(FIXTURES / "epochs-1.arrow", folder / f"{n}.arrow") for n in range(10)]


@pytest.mark.slow
def test_items_are_the_files_rows(study):
    dataset = EpochDataset(study)
    rows = [
        row for path in dataset.paths for row in nasion.read_windows(path).read_all().to_pylist()
    ]

    assert len(dataset) == 19
    for item, row in zip(dataset, rows, strict=True):
        for name in item.keys() - {"recording", "mask"}:
            assert_array_equal(item[name], row[name])
    assert (dataset[-1]["recording"], dataset[torch.tensor(14)]["recording"]) == (2, 1)


def test_packed_batches_feed_the_encoder(study, checkpoints):
    network = nasion.zuna.load(checkpoints["zuna1.1"])
    items = list(Subset(EpochDataset(study), [0, 15, 18]))

    batch = EpochDataset.collate(items)
    latents = network.encode(batch["eeg_tokens"], batch["tok_idx"], batch["lengths"])

    assert batch["lengths"].tolist() == [160, 96, 120]
    alone = network.encode(items[1]["eeg_tokens"], items[1]["tok_idx"], [96])
    assert_allclose(latents[160:256], alone, atol=1e-4)


def test_a_padded_batchs_mask_picks_the_real_tokens(study):
    items = list(Subset(EpochDataset(study), [0, 15, 18]))

    batch = EpochDataset.collate(items, padded=True)

    assert (batch["eeg_tokens"].shape, batch["chan_pos"].shape) == ((3, 160, 32), (3, 6, 3))
    assert batch["mask"].sum(1).tolist() == [160, 96, 24]
    assert_array_equal(batch["mask"], batch["eeg_tokens"].any(2))
    assert batch["onset"].tolist() == [0, 5, 10]


@pytest.mark.filterwarnings("ignore:.*(multi-threaded|worker processes)")
@pytest.mark.parametrize("start", ["fork", "spawn"])
@pytest.mark.slow
def test_a_seed_gives_one_order_with_or_without_workers(study, start):
    def order(seed, **workers):
        generator = torch.Generator().manual_seed(seed)
        train, _ = random_split(EpochDataset(study), [0.8, 0.2], generator)
        collate = partial(EpochDataset.collate, padded=True)
        loader = DataLoader(train, 4, True, generator=generator, collate_fn=collate, **workers)
        return torch.cat([batch["eeg_tokens"][:, 0] for batch in loader])

    assert torch.equal(order(1), order(1, num_workers=1, multiprocessing_context=start))
    assert not torch.equal(order(1), order(2))


@given(st.lists(st.integers(1, 50), min_size=1, max_size=4), st.integers(0, 99), st.data())
def test_a_split_deals_out_whole_recordings_whatever_their_order(copies, weights, seed, data):
    fractions = np.divide(weights, sum(weights))
    shuffled = data.draw(st.permutations(copies))

    parts, again = (EpochDataset(paths).split(fractions, seed=seed) for paths in (copies, shuffled))

    assert [part.paths for part in parts] == [part.paths for part in again]
    assert sorted(path for part in parts for path in part.paths) == copies
    assert all(len(part) == 2 * len(part.paths) > 0 for part in parts)


def test_a_seeds_split_never_changes(copies):
    def held_out(seed):
        return [path.stem for path in EpochDataset(copies).split([0.8, 0.2], seed=seed)[1].paths]

    assert (held_out(0), held_out(1)) == (["0", "5"], ["5", "8"])


@pytest.mark.parametrize(
    ("fractions", "seed"), [([80, 20], 0), ([1, 0], 0), ([0.25] * 4, 0), ("half", 0), ([1], -1)]
)
def test_an_impossible_split_is_refused(study, fractions, seed):
    with pytest.raises(nasion.InputError, match=r"add up to 1|as many recordings|seed"):
        EpochDataset(study).split(fractions, seed=seed)


def test_a_windows_label_is_the_class_that_covers_most_of_it(tmp_path):
    raw = simulate(20, 256, 3)
    onsets, durations = [0, 7, 8.5, 11, 12, 15], [7, 1.5, 1.5, 0, 0, 5]
    raw.set_annotations(mne.Annotations(onsets, durations, ["W", "S3", "S4", "S3", "W", "other"]))
    nasion.write_windows(nasion.preprocess(raw), tmp_path / "night.arrow")

    dataset = EpochDataset(tmp_path, labels={"W": 0, "S3": 3, "S4": 3})

    assert dataset.collate(list(dataset))["label"].tolist() == [0, 3, 3, -100]
    with pytest.warns(UserWarning, match="No annotation is named 'w'. Did you mean 'W'"):
        EpochDataset(tmp_path, labels=["w"])
    for unclear in ("W", {"W", "S3"}, {"W": "wake"}):
        with pytest.raises(nasion.InputError, match="Give labels as descriptions"):
            EpochDataset(tmp_path, labels=unclear)


def test_files_that_do_not_belong_together_are_refused(study, tmp_path):
    other = tmp_path / "zuna1.arrow"
    with pytest.raises(nasion.InputError, match=r"no \.arrow file"):
        EpochDataset(tmp_path)
    nasion.write_windows(nasion.preprocess(simulate(5, 256, 3), model="zuna1"), other)

    for paths, message in [
        ([], "needs files"),
        ([study, study / "b.arrow"], "given twice"),
        ([study, other], "differ in recipe"),
        (FIXTURES, "differ in format"),
    ]:
        with pytest.raises(nasion.InputError, match=message):
            EpochDataset(paths)


def test_a_file_replaced_under_a_dataset_is_noticed(study, tmp_path):
    dataset = EpochDataset(shutil.copy(study / "a.arrow", tmp_path))
    nasion.write_windows(nasion.read_windows(study / "b.arrow"), dataset.paths[0])

    with pytest.raises(nasion.InputError, match="has changed"):
        dataset[0]


@pytest.mark.slow
def test_opening_reads_no_window_and_takes_no_more_memory_for_a_larger_file(tmp_path):
    def cost(windows):
        path = write_long(tmp_path / f"{windows}.arrow", windows, n_channels=3)
        assert EpochDataset(path)[windows - 1]["window"] == windows - 1
        content = path.read_bytes()
        footer = int.from_bytes(content[-10:-6], "little") + 10
        path.write_bytes(content[:8].ljust(len(content) - footer, b"\0") + content[-footer:])
        before = pa.total_allocated_bytes()
        tracemalloc.start()
        dataset = EpochDataset(path)
        _, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        assert len(dataset) == windows
        return peak + pa.total_allocated_bytes() - before + len(pickle.dumps(dataset))

    assert cost(1200) < 1.2 * cost(120)


def test_a_dataset_holds_no_file_open(copies):
    dataset = EpochDataset(copies)

    assert len(list(dataset)) == 20
    assert not {Path(file.path) for file in psutil.Process().open_files()} & set(copies)


@pytest.mark.slow
def test_the_docs_example_trains_a_classifier(checkpoints, tmp_path, monkeypatch):
    page = (Path(__file__).parents[2] / "docs/embeddings.md").read_text(encoding="utf-8")
    [example] = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    monkeypatch.chdir(tmp_path)
    Path("study").mkdir()
    for subject in range(4):
        raw = simulate(50, 128, 4, seed=subject)
        alpha = 1e-4 * np.sin(2 * np.pi * 10 * raw.times) * (raw.times >= 25)
        raw._data += np.outer([1, -1, 1, -1], alpha)
        raw.set_annotations(mne.Annotations([5, 25], [20, 25], ["eyes open", "eyes closed"]))
        raw.save(f"study/sub-{subject}_raw.fif")
    torch.manual_seed(0)

    exec(example.replace('"zuna1.1"', repr(str(checkpoints["zuna1.1"]))), names := {})

    assert len([line for line in example.splitlines() if line]) <= 20
    assert names["accuracy"] > 0.85
