"""The recordings of a folder, and their outputs."""

import os
import zipfile
from unittest import mock

import mne
import numpy as np
import pytest

from nasion import InputError
from nasion.recording.simulation import simulate
from nasion.study import run_study
from nasion.study.finding import find_repairs

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def find_items(inputs, output, format="fif"):
    return find_repairs(inputs, output, format)[0]


def run(inputs, output, format="fif", **options):
    options |= {"model": "spline", "check": False}
    return run_study("reconstruct", inputs, output, options, format=format).rows


@pytest.mark.slow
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
    for row in run([folder], out, bad_channels="Cz", sfreq=256):
        if row.name == "cut.fif":
            assert "truncated" in row.error
        else:
            assert mne.io.read_raw(row.target).n_times == raw.n_times
    assert [item.target for item in find_items([folder], out)] == [item.target for item in items]


def test_namesakes_from_different_folders_get_different_outputs(raw, tmp_path):
    for name in ("ann", "bob"):
        (tmp_path / name).mkdir()
        raw.save(tmp_path / name / "rest.fif")
    items = find_items(sorted(tmp_path.glob("*/rest.fif")), tmp_path / "out", "edf")
    assert [item.target.name for item in items] == ["ann_rest.edf", "bob_rest.edf"]


@pytest.mark.slow
def test_a_finished_study_asks_the_disk_in_proportion_to_its_size(raw, tmp_path):
    [source] = raw.save(tmp_path / "a.fif")

    def questions(count):
        study, output = tmp_path / f"in-{count}", tmp_path / f"out-{count}"
        for folder in (study, output):
            folder.mkdir()
        for number in range(count):
            (study / f"{number}.fif").write_bytes(source.read_bytes())
            (output / f"{number}.fif").touch()
        with mock.patch("os.stat", wraps=os.stat) as stat:
            run([study], output)
        return stat.call_count

    questions(1)  # imports
    none, some, many = map(questions, (2, 12, 102))
    assert 0 < many - none <= 11 * (some - none)


def test_one_file_goes_exactly_where_it_is_told(raw, tmp_path):
    run(raw.save(tmp_path / "a.fif"), tmp_path / "new/b.EDF")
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
        run([tmp_path / name for name in inputs], tmp_path / output)


def test_links_and_zips_in_a_folder_are_read_or_listed_with_the_reason(raw, tmp_path):
    study, elsewhere = tmp_path / "study", tmp_path / "elsewhere"
    for folder in (study, elsewhere):
        folder.mkdir()
        raw.save(folder / f"{folder.name}_raw.fif")
    (study / "linked").symlink_to(elsewhere)
    (elsewhere / "loop").symlink_to(study)
    (study / "dangling.edf").symlink_to(tmp_path / "gone.edf")
    (study / "old.tar").write_bytes(bytes(100))
    for name, members in {"one": "a", "two": "ab"}.items():
        with zipfile.ZipFile(study / f"{name}.zip", "w") as archive:
            for member in members:
                archive.write(study / "study_raw.fif", f"{member}_raw.fif")

    items, left_out = find_repairs([study], tmp_path / "out", None)

    assert [item.name for item in items] == ["linked/elsewhere_raw.fif", "one.zip", "study_raw.fif"]
    assert {path.name: reason for path, reason in left_out} == {
        "dangling.edf": "is a link that leads nowhere",
        "loop": f"is a link to {study}, which is not read twice",
        "old.tar": "is packed in a way that nasion does not read",
        "two.zip": "is a zip with 2 recordings: unpack it",
    }
