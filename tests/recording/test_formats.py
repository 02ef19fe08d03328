"""Real files of every format, and one recording in all of them."""

import gc
import gzip
import shutil
import subprocess
import sys

import mne
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from nasion import InputError, reconstruct
from nasion.recording import recording_files
from nasion.recording.simulation import simulate
from recording.recording_kit import changed, locations, opened, repair, said, save, warned

BIDS_RUN = "bids/tiny_bids/sub-01/ses-eeg/eeg/sub-01_ses-eeg_task-rest_eeg.vhdr"
# The file, a channel to mark, and how many channels are scalp EEG with a position.
REPAIRED = {
    "bdf/biosemi_64.bdf": ("Cz", 66),
    "bdf/openbci_sleep.bdf": ("C3", 12),
    BIDS_RUN: ("Cz", 64),
    "brainvision/test.vhdr": ("FP1", 26),
    "csv/muse_lsl.csv": ("AF7", 4),
    "edf/eegmat_Subject00_2.edf": ("EEG T3", 19),
    "edf/eegmmidb_S002R01.edf": ("Fc5.", 64),
    "edf/nihon_kohden_MB0400FU.EDF": ("EEG Cz-Ref", 21),
    "edf/nihon_kohden_chtypes.edf": ("EEG Cz-Ref", 27),
    "edf/tuh_labels_noise.edf": ("EEG FP1-REF", 21),
    "eeglab/eeglab_data.set": ("Cz", 30),
    "eeglab/single_file.set": ("M1", 32),
    "eeglab/test_raw_chanloc_fids.set": ("E7", 129),
    "egi/test_egi_multiepoch_paused.mff": ("E7", 257),
    "fif/mgh70_raw.fif": ("EEG007", 70),
    "fif/participant2-epo.fif": ("Cz", 31),
    "fif/sample_audvis_trunc_raw_sss.fif": ("EEG 007", 60),
}
# Names that tell no position: the file, a channel to mark, what the refusal says, and the way out.
NEED_A_MONTAGE = {
    "bdf/biosemi_Newtest17-256.bdf": ("A3", "by the names: biosemi16\\)", "biosemi16"),
    "csv/openbci_gui_v6.txt": ("EXG Channel 2", "positions file", None),
    "edf/mixed_rates.edf": ("B3", "positions file", None),
    "egi/test_egi.raw": ("E7", "EGI_256, GSN-HydroCel-256", "GSN-HydroCel-256"),
    "gdf/biosig_sample.gdf": ("Channel 2", "positions file", None),
}
REFUSED = {
    "edf/duplicate_channel_labels.edf": ("F2", "at least 3 good"),
    "fif/test-ave.fif.gz": ("EEG 007", "averaged responses. Repair the continuous"),
}


@pytest.fixture
def formats(shared):
    return shared / "recordings/formats"


def read(path):
    if path.name.endswith("epo.fif"):
        return mne.read_epochs(path, proj=False)
    if path.suffix == ".raw":
        return mne.io.read_raw_egi(path)
    return opened(path).inst if path.suffix == ".csv" else mne.io.read_raw(path, preload=True)


@pytest.mark.slow
def test_the_tables_cover_every_sample_file(formats):
    listed = [*REPAIRED, *NEED_A_MONTAGE, *REFUSED]
    covered = {
        part for name in listed for part in [formats / name, *recording_files(formats / name)]
    }
    elsewhere = "bids/tiny_bids", "edf/chbmit_bipolar_labels_noise.edf"  # as a study; as a montage
    assert set(formats.glob("*/*")) - covered == {formats / name for name in elsewhere}


@pytest.mark.parametrize("name", REPAIRED)
@pytest.mark.slow
def test_a_real_file_is_repaired_with_all_else_unchanged(formats, name, tmp_path):
    channel, n_working = REPAIRED[name]
    before = read(formats / name)

    result = repair(formats / name, bad_channels=[channel])
    after = read(save(result.raw, tmp_path / ("out-epo.fif" if "epo." in name else "out.fif"))[0])

    assert set(changed(before, after)) == {channel, *before.info["bads"]}
    assert np.isfinite(after.get_data([channel])).all()
    assert len(after.ch_names) - len(result.summary["passed"]) == n_working
    assert after.ch_names == before.ch_names
    assert after.get_channel_types() == before.get_channel_types()
    for key in ("sfreq", "meas_date", "projs"):
        assert after.info[key] == before.info[key]
    if isinstance(before, mne.BaseEpochs):
        assert_array_equal(after.events, before.events)
    else:
        assert after.first_samp == before.first_samp
        kept = after.annotations[after.annotations.description != "~reconstructed"]
        assert sorted(kept.description) == sorted(before.annotations.description)
        assert_allclose(kept.onset, before.annotations.onset, atol=1e-4)


@pytest.mark.parametrize("name", NEED_A_MONTAGE)
@pytest.mark.slow
def test_names_that_tell_no_position_ask_for_a_montage_that_then_works(formats, name, tmp_path):
    channel, words, montage = NEED_A_MONTAGE[name]
    with pytest.raises(InputError, match=f"Set montage to .*{words}"):
        repair(formats / name, bad_channels=[channel])
    if montage is None:
        montage = tmp_path / "positions.csv"
        names = [f"{channel[:-1]}{digit}" for digit in (1, 2, 3, 5)]
        sites = zip(names, list(locations(simulate(1)).values())[::5], strict=True)
        montage.write_text("\n".join(f"{name},{x},{y},{z}" for name, (x, y, z) in sites))

    result = repair(formats / name, bad_channels=[channel], montage=montage)

    before = opened(formats / name, montage=montage).inst
    assert list(changed(before, read(save(result.raw, tmp_path / "out.fif")[0]))) == [channel]
    assert not warned(result, "not in volts")
    if name.endswith(".gdf"):  # its unit is "µV", which MNE takes for volts
        assert_allclose(before.get_data(), read(formats / name).get_data() * 1e-6)


@pytest.mark.parametrize("name", REFUSED)
def test_what_cannot_be_repaired_is_refused_with_the_way_out(formats, name):
    channel, words = REFUSED[name]
    with pytest.raises(InputError, match=words):
        repair(formats / name, bad_channels=[channel])


def test_zuna_rs_csv_equals_its_fif(shared):
    csv, fif = (
        opened(shared / "zuna/zuna-rs" / name) for name in ("sample.csv", "sample1_raw.fif")
    )
    assert (csv.names, csv.sfreq) == (fif.names, fif.sfreq)
    assert_allclose(csv.read(0, csv.n_times), fif.read(0, fif.n_times), rtol=1e-6)


def write_as(raw, path):
    name = path.name.lower()
    if name.endswith(".csv"):
        table = np.column_stack([raw.times, raw.get_data().T])
        np.savetxt(
            path, table, delimiter=",", header=",".join(["time", *raw.ch_names]), comments=""
        )
    elif name.endswith((".edf", ".bdf", ".vhdr", ".set")):
        raw.export(path.with_name(name))
        path.with_name(name).rename(path)
    elif name.startswith("split"):
        raw.save(path, split_size="1.2MB")
    else:
        raw.save(path.with_name("plain.fif"))
        content = path.with_name("plain.fif").read_bytes()
        path.write_bytes(gzip.compress(content) if name.endswith("gz") else content)
    return path


@pytest.mark.parametrize(
    ("name", "microvolts"),
    [
        *[(name, 1e-3) for name in ("a.FIF", "a.fif.gz", "a.FIF.GZ", "no ending", "a.2024.dat")],
        *[(name, 1e-3) for name in ("split.fif", "split.fif.gz", "a.csv", "a.bdf")],
        *[(name, 1e-3) for name in ("a.vhdr", "A.VHDR", "a.set", "A.SET")],
        ("A.EDF", 0.05),
    ],
)
@pytest.mark.slow
def test_every_format_gives_the_same_repair(raw, tmp_path, name, microvolts):
    options = {"bad_channels": "Cz", "bad_spans": "10-12:Fp1", "check": False}
    path = write_as(raw, tmp_path / name)

    result = reconstruct(path, **options)

    expected = reconstruct(raw, **options).raw
    assert_allclose(result.raw.get_data(), expected.get_data(), rtol=0, atol=microvolts * 1e-6)
    assert len(recording_files(path)) > 1 or not name.startswith("split")


@pytest.mark.slow
def test_the_plain_copy_of_a_gzipped_file_lasts_as_long_as_the_result(raw, tmp_path):
    result = repair(write_as(raw, tmp_path / "a.fif.gz"), bad_channels="Cz").raw
    (plain,) = result.filenames
    copy = result.copy()
    del result
    gc.collect()
    assert_allclose(copy.get_data("Pz"), raw.get_data("Pz"), rtol=1e-6)
    del copy
    gc.collect()
    assert not plain.exists()


@pytest.mark.parametrize("name", ["a.mff.zip", "A.MFF"])
@pytest.mark.slow
def test_an_mff_is_read_zipped_or_in_upper_case(formats, tmp_path, name):
    source = formats / "egi/test_egi_multiepoch_paused.mff"
    if name.endswith("zip"):
        shutil.make_archive(tmp_path / "a.mff", "zip", source.parent, source.name)
    else:
        shutil.copytree(source, tmp_path / name)

    recording = opened(tmp_path / name)

    assert recording.pieces == [(0, 326), (443, 2165), (3074, 4524)]
    assert_array_equal(recording.read(0, 4524), opened(source).read(0, 4524))


def test_brainvision_markers_are_read_in_their_code_page(raw, tmp_path):
    raw.annotations.append(1, 0, "Augen geöffnet")
    markers = write_as(raw, tmp_path / "a.vhdr").with_suffix(".vmrk")
    markers.write_text(markers.read_text("utf-8").replace("UTF-8", "ANSI"), "cp1252")
    assert opened(tmp_path / "a.vhdr").annotations == [(1, 1, "Comment/Augen geöffnet")]


def test_a_gap_in_a_discontinuous_edf_is_a_boundary(raw, tmp_path):
    path = write_as(raw.crop(0, 9, include_tmax=False), tmp_path / "a.edf")
    content = path.read_bytes().replace(b"EDF+C", b"EDF+D")
    path.write_bytes(content.replace(b"+8\x14\x14", b"+9\x14\x14"))

    assert opened(path).pieces == [(0, 2048), (2048, 2304)]
    assert said(repair(path, bad_channels="Cz"), "1 gap")


@pytest.mark.parametrize("ending", [".fif", ".set"])
@pytest.mark.slow
def test_epochs_come_back_as_epochs_and_are_repaired_one_by_one(raw, tmp_path, ending):
    events = mne.make_fixed_length_events(raw, start=1, stop=28, duration=2)
    events[1::2, 2] = 2
    raw.annotations.append(3.25, 0.25, "BAD_pop", [["Pz"]])
    epochs = mne.Epochs(
        raw, events, {"standard": 1, "target": 2}, 0, 1, None, reject_by_annotation=False
    ).load_data()
    epochs._metadata = [{"rt": k} for k in range(len(epochs))]  # the setter's form needs pandas
    stepped = epochs.copy()
    stepped._data[1::2] += 5e-3

    result, shifted = (
        reconstruct(one, bad_channels="Cz", add_channels="Oz").raw for one in (epochs, stepped)
    )

    assert changed(epochs, result) == {"Cz": (0, 257 * len(epochs)), "Pz": (257 + 64, 257 + 128)}
    assert np.ptp(shifted.get_data("Cz") - result.get_data("Cz"), axis=2).max() < 1e-6
    assert "BAD_pop" not in result.annotations.description
    back = opened(save(result, tmp_path / f"out{ending}")[0]).inst
    assert_allclose(back.get_data(), result.get_data(), rtol=1e-6 if ending == ".set" else 0)
    assert len(back["target"]) == len(epochs["target"])
    if ending == ".fif":
        assert_array_equal(back.events, epochs.events)
        assert len(back.metadata) == len(epochs)


def test_lazy_epochs_are_left_as_they_were(raw):
    epochs = mne.make_fixed_length_epochs(raw, 2)
    assert len(repair(epochs, bad_channels="Cz").raw) == 15
    assert not epochs.preload


@pytest.mark.slow
def test_readers_say_nothing_of_their_own(formats, tmp_path):
    script = """
import sys, warnings, mne
from concurrent.futures import ThreadPoolExecutor
from nasion.options import Options
from nasion.recording import open_recording
with ThreadPoolExecutor(4) as pool:
    list(pool.map(lambda path: open_recording(path, Options()).read(0, 9), sys.argv[1:] * 2))
warnings.warn("the user's own")
"""
    names = [name for name in REPAIRED if name.endswith((".mff", "file.set", ".EDF", "epo.fif"))]
    command = [sys.executable, "-c", script, *(formats / name for name in names)]

    done = subprocess.run(command, capture_output=True, text=True, check=True)

    assert done.stdout == ""
    assert [line.rpartition(": ")[2] for line in done.stderr.splitlines()] == ["the user's own"]
