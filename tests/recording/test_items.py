"""Folders and BIDS datasets."""

import json
import shutil

import mne
import mne_bids
import numpy as np
import pytest
from numpy.testing import assert_allclose

from nasion import InputError
from nasion.recording import Writable, find_items
from nasion.recording.simulation import simulate
from recording.recording_kit import annotations, locations, repair

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def run(item, **options):
    result = repair(item.open(), **options)
    item.write(Writable(result.raw), result.summary)
    return result


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_a_folder_gives_one_item_for_each_recording(tmp_path):
    raw, folder = simulate(12), tmp_path / "in"
    (folder / "day 2").mkdir(parents=True)
    raw.save(folder / "a.fif", split_size="1.2MB")
    raw.save(folder / "day 2/a.fif.gz")
    raw.export(folder / "a.edf")
    raw.export(folder / "b.vhdr")
    np.savetxt(folder / "c.csv", raw.get_data().T, header=" ".join(raw.ch_names), comments="")
    raw.get_montage().save(folder / "cap-dig.fif")
    (folder / "cap.csv").write_text("name,x,y,z\nCz,0,0,0.1\n")
    (folder / "notes.txt").write_text("Eyes closed.")
    (folder / "cut.fif").write_bytes((folder / "a.fif").read_bytes()[:5000])
    out = folder / "repaired"

    items = find_items([folder, folder / "a.edf"], out)

    assert {item.name: str(item.target.relative_to(out)) for item in items} == {
        "a.edf": "a_edf.fif",
        "a.fif": "a_fif.fif",
        "b.vhdr": "b.fif",
        "c.csv": "c.fif",
        "cut.fif": "cut.fif",
        "day 2/a.fif.gz": "day 2/a.fif",
    }
    assert [file.name for file in items[2].files] == ["b.vhdr", "b.eeg", "b.vmrk"]
    for item in items:
        if item.name == "cut.fif":
            with pytest.raises(InputError, match="truncated"):
                run(item)
        else:
            run(item, bad_channels="Cz", sfreq=256)
            assert mne.io.read_raw(item.target).n_times == raw.n_times
    assert [item.target for item in find_items([folder], out)] == [item.target for item in items]


def test_namesakes_from_different_folders_get_different_outputs(raw, tmp_path):
    for name in ("ann", "bob"):
        (tmp_path / name).mkdir()
        raw.save(tmp_path / name / "rest.fif")
    items = find_items(sorted(tmp_path.glob("*/rest.fif")), tmp_path / "out", "edf")
    assert [item.target.name for item in items] == ["ann_rest.edf", "bob_rest.edf"]


def test_one_file_goes_exactly_where_it_is_told(raw, tmp_path):
    (item,) = find_items(raw.save(tmp_path / "a.fif"), tmp_path / "new/b.EDF")
    run(item)
    assert mne.io.read_raw(tmp_path / "new/b.EDF").n_times == raw.n_times


@pytest.mark.parametrize(
    ("inputs", "output", "words"),
    [
        (["a.fif"], "a.fif", "overwrite the input"),
        (["."], ".", "overwrite the input"),
        (["."], "b.fif", "give a folder"),
        (["a.fif"], "b.gdf", "does not write"),
        (["b.fif"], "out", "no file or folder"),
        (["empty"], "out", "no recording in"),
    ],
)
def test_inputs_and_outputs_that_do_not_go_together_are_refused(
    raw, tmp_path, inputs, output, words
):
    raw.save(tmp_path / "a.fif")
    (tmp_path / "empty").mkdir()
    with pytest.raises(InputError, match=words):
        find_items([tmp_path / name for name in inputs], tmp_path / output)


@pytest.mark.parametrize("format", ["fif", "edf", "eeglab"])
def test_a_bids_dataset_gives_a_derivative_that_mne_bids_reads(tmp_path, format):
    raw = simulate(6).set_montage("biosemi64")
    raw.info["bads"] = ["Cz"]
    extras = [{"channel": name} for name in ("n/a", "Pz")]
    raw.set_annotations(mne.Annotations([1, 2], [0, 1], ["target", "BAD_pop"], extras=extras))
    source = mne_bids.BIDSPath(root=tmp_path, subject="01", task="odd", datatype="eeg")
    for number in (1, 2):
        mne_bids.write_raw_bids(
            raw,
            source.update(run=number),
            event_id={"target": 71, "BAD_pop": 3},
            allow_preload=True,
            format="BrainVision",
            overwrite=True,
        )
    before, out = contents(tmp_path), tmp_path / "derivatives/nasion"

    items = find_items([tmp_path], out, format)
    results = [run(item, add_channels="Oz") for item in items]

    derived = source.copy().update(root=out, description="nasion")
    back, codes = mne_bids.read_raw_bids(derived, return_event_dict=True)
    assert [item.target.exists() for item in items] == [True, True]
    assert_allclose(back.get_data(), results[1].raw.get_data(), atol=1e-8)
    assert_allclose(locations(back)["Cz"], locations(raw)["Cz"], atol=1e-6)
    assert (back.info["bads"], codes["target"]) == ([], 71)
    marks = {
        one[:3]: note["extras"]["channel"]
        for one, note in zip(annotations(back), back.annotations, strict=True)
    }
    assert marks == {
        (0, 1536, "~reconstructed"): "Cz,Oz",
        (256, 256, "target"): "n/a",
        (512, 768, "~reconstructed"): "Pz",
    }
    description = json.loads((out / "dataset_description.json").read_text())
    assert description["DatasetType"] == "derivative"
    assert description["GeneratedBy"][0]["Name"] == "nasion"
    sidecar = json.loads(items[1].target.with_suffix(".json").read_text())
    assert sidecar["Sources"] == ["bids:raw:sub-01/eeg/sub-01_task-odd_run-2_eeg.vhdr"]
    assert sidecar["NasionSummary"]["model"] == "spline"
    assert contents(tmp_path).items() >= before.items()


def test_a_real_bids_dataset_gives_its_bads_and_positions(shared, tmp_path):
    root = shutil.copytree(shared / "recordings/formats/bids/tiny_bids", tmp_path / "raw")
    (root / "task-rest_eeg.json").write_text("{}")
    (root / "task-other_eeg.json").write_text("{}")
    (item,) = find_items([root], tmp_path / "out")
    beside = {*(root / "sub-01/ses-eeg").rglob("*.*"), root / "task-rest_eeg.json"}
    assert (item.files[0].suffix, set(item.files)) == (".vhdr", beside)

    result = run(item)

    assert [entry["channel"] for entry in result.summary["rebuilt"]] == ["PO10"]
    back = mne_bids.read_raw_bids(mne_bids.get_bids_path_from_fname(item.target))
    assert back.info["bads"] == []
    assert back.get_channel_types() == item.open().get_channel_types()
    assert_allclose(locations(back)["Fp1"], [-0.0374127, 0.1110214, 0.0498709], atol=1e-6)
    for output in (root, shutil.copytree(root, tmp_path / "other")):
        with pytest.raises(InputError, match="derivatives/nasion"):
            find_items([root], output)
