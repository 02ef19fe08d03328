"""BrainVision, EEGLAB and CSV come back as themselves, as readers that are not ours see them."""

import difflib
import pickle
import shutil

import h5py
import mne
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal, assert_equal

import nasion
from recording.patching.patch_kit import NUMBERS, eeg, fields_of, write_brainvision, write_set
from recording.recording_kit import repair, said, warned

SPAN, WHOLE = (1, 2, "F3"), "Fz"


def marked_cells(names, sfreq, n_times):
    marked = np.zeros((len(names), n_times), bool)
    marked[names.index(WHOLE)] = marked[names.index("F3"), sfreq : 2 * sfreq] = True
    return marked


def repaired_copy(source, target):
    result = repair(source, bad_channels=[WHOLE], bad_spans=[SPAN])
    result.save(target)
    return result


def changed_lines(before, after):
    lines = (path.read_bytes().decode("latin-1").splitlines() for path in (before, after))
    return [line for line in difflib.ndiff(*lines) if line[0] in "+-"]


@given(
    number=st.sampled_from(list(NUMBERS)),
    order=st.sampled_from(["MULTIPLEXED", "VECTORIZED"]),
    sfreq=st.sampled_from([100, 250, 500]),
    resolution=st.sampled_from([0.1, 0.0488281, 0.5]),
)
@pytest.mark.slow
def test_in_brainvision_only_marked_values_change_and_they_are_never_read(
    tmp_path_factory, number, order, sfreq, resolution
):
    folder, (names, microvolts) = tmp_path_factory.mktemp("vhdr"), eeg(4, sfreq)
    stored, marked = (microvolts / resolution).round(), marked_cells(names, sfreq, 4 * sfreq)
    outputs = []
    for junk in (0, 32000):
        given = np.where(marked, junk, stored)
        source = write_brainvision(
            folder / f"{junk}/a.vhdr", names, given, sfreq, number, order, resolution
        )
        result = repaired_copy(source, target := folder / f"{junk}-out/a.vhdr")
        values = np.fromfile(target.with_suffix(".eeg"), NUMBERS[number])
        outputs.append(values.reshape(stored.shape, order="F" if order == "MULTIPLEXED" else "C"))

    assert_array_equal(*outputs)
    assert_array_equal(outputs[0][~marked], stored[~marked])
    assert_allclose(outputs[0] * resolution, result.raw.get_data() * 1e6, atol=0.51 * resolution)
    assert not changed_lines(source, target)
    added = changed_lines(source.with_suffix(".vmrk"), target.with_suffix(".vmrk"))
    assert added[0].startswith("+ ; nasion: ") and added[1:] == [
        f"+ Mk2=Comment,~reconstructed,1,{4 * sfreq},{names.index(WHOLE) + 1}",
        f"+ Mk3=Comment,~reconstructed,{sfreq + 1},{sfreq},{names.index('F3') + 1}",
    ]


def test_a_real_brainvision_recording_keeps_its_header_markers_and_numbers(shared, tmp_path):
    source = shared / "recordings/formats/brainvision/test.vhdr"

    repair(source, bad_spans=[SPAN]).save(target := tmp_path / "test.vhdr")

    assert target.read_bytes() == source.read_bytes()
    added = changed_lines(source.with_suffix(".vmrk"), target.with_suffix(".vmrk"))
    assert len(added) == 2 and all(line.startswith("+") for line in added)
    old, new = (np.fromfile(x.with_suffix(".eeg"), "<i2").reshape(-1, 32) for x in (source, target))
    samples, channels = np.nonzero(old != new)
    assert set(channels) == {2} and 1000 <= samples.min() < samples.max() < 2000


def test_brainvision_whose_markers_lie_past_its_end_is_refused_as_cut(shared, tmp_path):
    for file in (shared / "recordings/formats/brainvision").iterdir():
        (tmp_path / file.name).write_bytes(file.read_bytes()[:131_072])

    with pytest.raises(nasion.InputError, match=r"cut short|truncated"):
        repair(tmp_path / "test.vhdr", bad_channels=["Cz"])


def samples_of(path):
    fields = fields_of(path)
    if isinstance(fields["data"], str):
        return np.fromfile(path.with_suffix(".fdt"), "<f4").reshape(-1, int(fields["nbchan"])).T
    return fields["data"].reshape(len(fields["data"]), -1, order="F")


@pytest.mark.parametrize(
    "name",
    [
        "formats/eeglab/eeglab_data.set",
        "formats/eeglab/single_file.set",
        "cases/ica_and_event_fields.set",
    ],
)
@pytest.mark.slow
def test_a_real_eeglab_dataset_keeps_every_field(shared, tmp_path, name):
    source = shared / "recordings" / name

    result = repaired_copy(source, target := tmp_path / source.name)

    old, new = fields_of(source), fields_of(target)
    for key in old.keys() - {"data", "datfile", "event", "history"}:
        assert pickle.dumps(new[key]) == pickle.dumps(old[key]), key
    own = [event for event in new["event"] if event["type"] != "~reconstructed"]
    assert_equal(own, list(old["event"]))
    assert "nasion: " in new["history"]
    before, after = samples_of(source), samples_of(target)
    marked = marked_cells(result.raw.ch_names, round(old["srate"]), before.shape[1])
    assert_array_equal(after[~marked], before[~marked])
    assert_allclose(after[marked], result.raw.get_data()[marked] * 1e6, rtol=1e-6)
    assert warned(result, "ICA in the .set predates") == (np.size(old.get("icaweights", [])) > 0)


@pytest.mark.parametrize("hdf5", [False, True])
@pytest.mark.slow
def test_in_eeglab_only_marked_values_change_and_they_are_never_read(tmp_path, hdf5):
    names, microvolts = eeg(4, 100)
    stored, marked, outputs = microvolts.astype("f4"), marked_cells(names, 100, 400), []
    for junk in (np.nan, 1e6):
        source = write_set(
            tmp_path / f"{junk}/a.set", names, np.where(marked, junk, stored), 100, hdf5
        )
        result = repaired_copy(source, target := tmp_path / f"{junk}.set")
        if hdf5:
            with h5py.File(target) as file:
                outputs.append(file["data"][()].T)
                assert file["own"][0, 0] == 42
        else:
            outputs.append(samples_of(target))
            assert fields_of(target)["own"] == 42

    assert_array_equal(*outputs)
    assert_array_equal(outputs[0][~marked], stored[~marked])
    assert_allclose(outputs[0], result.raw.get_data() * 1e6, rtol=1e-6)


@pytest.mark.slow
def test_epochs_keep_their_conditions_when_converted_and_when_patched(shared, tmp_path):
    source = shared / "recordings/cases/two_conditions-epo.fif"
    converted = repair(source, bad_channels=["Cz"]).save(tmp_path / "converted.set")
    patched = repair(converted, bad_channels=["Fz"]).save(tmp_path / "patched.set")

    def conditions(epochs):
        names = {code: name for name, code in epochs.event_id.items()}
        return [names[code] for code in epochs.events[:, 2]]

    original = mne.read_epochs(source)
    for path in (converted, patched):
        assert conditions(mne.read_epochs_eeglab(path)) == conditions(original)
    differs = (samples_of(converted) != samples_of(patched)).any(axis=1)
    assert np.flatnonzero(differs).tolist() == [original.ch_names.index("Fz")]


def test_a_trigger_code_keeps_its_value_in_a_set(raw, tmp_path):
    trigger = mne.io.RawArray([5.0 * (raw.times == 1)], mne.create_info(["STI"], 256, "stim"))
    result = repair(raw.add_channels([trigger], force_update_info=True), bad_channels=["Cz"])

    assert samples_of(result.save(tmp_path / "a.set"))[-1].max() == 5
    assert said(result, "converted, not patched")


def cells_of(path, separator=","):
    return [line.split(separator) for line in path.read_bytes().decode().split("\n")]


def differing_cells(source, target, separator=","):
    """The rows that differ, by their column's heading."""
    old, new, found = cells_of(source, separator), cells_of(target, separator), {}
    for number, rows in enumerate(zip(old, new, strict=True)):
        for heading, one, other in zip(old[0], *rows, strict=False):
            if one != other:
                found.setdefault(heading.strip(), []).append(number)
        assert len(rows[0]) == len(rows[1])
    return found


@pytest.mark.parametrize(("separator", "point", "end"), [",.\n", (";", ",", "\r\n"), "\t.\n"])
@pytest.mark.slow
def test_in_a_csv_only_marked_cells_change_and_they_are_never_read(tmp_path, separator, point, end):
    names, microvolts = eeg(4, 100)
    marked, outputs = marked_cells(names, 100, 400), []
    for junk in (0, 9999):
        rows = [
            [f"{x:.3f}".replace(".", point) for x in row]
            for row in np.where(marked, junk, microvolts).T
        ]
        lines = [[*names, "note"], *([*row, "as typed"] for row in rows)]
        (source := tmp_path / "a.csv").write_bytes(
            "".join(separator.join(x) + end for x in lines).encode()
        )
        result = repair(source, bad_channels=[WHOLE], bad_spans=[SPAN], sfreq=100, unit="uV")
        outputs.append((target := result.save(tmp_path / f"{junk}.csv")).read_bytes())

    assert outputs[0] == outputs[1]
    expected = {WHOLE: list(range(1, 401)), "F3": list(range(101, 201))}
    assert differing_cells(source, target, separator) == expected
    column = [
        row[names.index(WHOLE)].replace(point, ".") for row in cells_of(target, separator)[1:-1]
    ]
    assert_allclose(np.array(column, float), result.raw.get_data(WHOLE)[0] * 1e6, atol=1e-3)


def test_mind_monitors_table_keeps_its_band_powers_and_its_event(shared, tmp_path):
    source = shared / "recordings/cases/mind_monitor.csv"

    result = repair(source, bad_channels=["RAW_AF7"])

    assert list(differing_cells(source, result.save(tmp_path / "a.csv"))) == ["RAW_AF7"]
    assert result.raw.n_times == sum(len(row) > 2 and bool(row[2]) for row in cells_of(source)[1:])


def test_lost_packets_are_a_boundary_that_the_summary_names(shared):
    result = repair(shared / "recordings/cases/lost_packets.csv", bad_channels=["AF7"])

    assert result.raw.info["sfreq"] == 256 and said(result, "1 gap (0.469 s")
    assert "BAD boundary" in result.raw.annotations.description


@pytest.mark.parametrize("cell", ["", "n/a", "#DIV/0!"])
@pytest.mark.slow
def test_a_time_that_a_spreadsheet_spoilt_gives_the_clean_files_result(shared, tmp_path, cell):
    clean = shutil.copyfile(shared / "recordings/formats/csv/muse_lsl.csv", tmp_path / "clean.csv")
    rows = cells_of(clean)
    rows[500][0] = cell
    (spoilt := tmp_path / "spoilt.csv").write_bytes("\n".join(map(",".join, rows)).encode())

    one, other = (repair(path, bad_channels=["AF7"]).raw for path in (clean, spoilt))

    assert one.info["sfreq"] == other.info["sfreq"]
    assert_array_equal(one.get_data(), other.get_data())
