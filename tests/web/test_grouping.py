"""Which dropped files make a recording, by their names."""

import pytest

from nasion_service.server.grouping import Files, Waiting, bundle, group

TRIO = ["a.vhdr", "a.eeg", "a.vmrk"]
NIHON = ["MB.EEG", "MB.21E", "MB.LOG", "MB.PNT"]


@pytest.mark.parametrize(
    "recordings",
    [
        [TRIO, NIHON],
        [TRIO, NIHON[:1]],
        [["renamed.vhdr", "a.eeg", "a.vmrk"], NIHON],
        [["a.eeg", "a.vmrk"]],
        [NIHON[:1], ["run.log"]],
        [["a.lay", "a.dat"], ["b.dat"], ["c.dat", "c.dap", "c.rs3"]],
        [["a.cdt", "a.cdt.dpa"], ["a.set", "a.fdt"], ["b.set"], ["a.edf"]],
        [["a_raw.fif", "a_raw-1.fif", "a_raw-2.fif"], ["b-1.fif"]],
        [["s_split-01_eeg.fif", "s_split-02_eeg.fif"]],
    ],
)
def test_each_part_goes_to_its_own_recording(recordings):
    found = bundle(sorted(name for files in recordings for name in files))

    assert {main: set(files) for main, files in found.items()} == {
        files[0]: set(files) for files in recordings
    }


@pytest.mark.parametrize(
    ("has", "opens", "comes", "joins"),
    [
        (NIHON[:1], True, ["MB.21E"], True),
        (["a.eeg"], False, ["a.vhdr", "a.vmrk"], True),
        (["a_raw.fif"], False, ["a_raw-1.fif"], True),
        (["rest.fif"], True, ["rest-2.fif"], False),
        (NIHON, True, NIHON, False),
        (TRIO, True, NIHON[:1], False),
        (["a.vhdr"], False, ["a.edf"], False),
    ],
)
def test_a_later_part_joins_only_its_own(has, opens, comes, joins):
    waiting = Waiting(id="7", folder="study", files=has, opens=opens)

    [found] = (one for one in group(Files(folder="", files=comes), [waiting]) if one.files)

    assert (found.files, found.joins) == (comes, "7" if joins else None)


def test_no_file_of_a_folder_goes_missing():
    names = [*TRIO, "b.edf", "cap.sfp", "x.npz", "y.npz", "notes.txt", "a.pdf", "a_marks.tsv"]

    found = [one for one in group(Files(folder="study", files=names), []) if one.files]

    assert {one.left_out or one.name: one.files for one in found} == {
        "a.vhdr": [*TRIO, "cap.sfp"],
        "b.edf": ["b.edf", "cap.sfp"],
        "sidecar": ["x.npz", "y.npz"],
        "notes": ["notes.txt"],
        "unknown": ["a.pdf"],
        "marks": ["a_marks.tsv"],
    }
