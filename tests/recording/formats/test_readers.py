"""The formats that are read and not written: by path, in a folder and as an upload."""

import shutil
import sys
from dataclasses import replace
from functools import partial
from itertools import pairwise

import mne
import numpy as np
import pytest
import scipy.io
from mne.io.constants import FIFF
from numpy.testing import assert_allclose, assert_array_equal

from nasion import InputError
from nasion.recording import INPUT_FORMATS, format_of, recording_files
from nasion.recording.formats import cnt, table
from nasion.study.finding import find_repairs
from nasion_service.cli import main
from nasion_service.server.sandbox import find_recording
from recording.formats import writers
from recording.formats.writers import NAMES, microvolts
from recording.recording_kit import annotations, changed, locations, opened, repair

WRITERS = {
    "ant": writers.ant,
    "bci2000": writers.bci2000,
    "blackrock": writers.blackrock,
    "ctf": writers.ctf,
    "curry 7": partial(writers.curry, version=7),
    "curry 8": writers.curry,
    "fieldtrip": writers.fieldtrip,
    "kit": writers.kit,
    "mef": writers.mef,
    "neuroelectrics": writers.neuroelectrics,
    "neuroscan 16": partial(writers.neuroscan, bits=16),
    "neuroscan 16, counted": partial(writers.neuroscan, bits=16, counted=True),
    "neuroscan 32": writers.neuroscan,
    "nexstim": writers.nexstim,
    "nicolet": writers.nicolet,
    "nihon kohden": partial(writers.nihon_kohden, blocks=1),
    "nihon kohden, paused": writers.nihon_kohden,
    "persyst": writers.persyst,
    "v-amp": writers.v_amp,
    "xdf": writers.xdf,
    "xdfz": partial(writers.xdf, name="a.xdfz"),
}


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    """Each recording's main path, in a folder of its own."""
    root = tmp_path_factory.mktemp("study")
    for name in WRITERS:
        (root / name).mkdir()
    return {name: write(microvolts(), root / name) for name, write in WRITERS.items()}


def uploaded(path, folder):
    for file in recording_files(path):
        shutil.copyfile(file, folder / file.name)
    return find_recording(folder)


@pytest.mark.parametrize("name", WRITERS)
@pytest.mark.slow
def test_any_stretch_is_read_in_volts_by_path_and_by_upload(study, tmp_path, name):
    for recording in (opened(study[name]), opened(uploaded(study[name], tmp_path), tmp_path)):
        rows = [recording.row(channel) for channel in NAMES]
        assert recording.n_times == 800
        for start, stop in [(0, 800), (333, 467), (799, 800)]:
            read = recording.read(start, stop)[rows]
            assert_allclose(1e6 * read, microvolts()[:, start:stop], atol=0.06)


def test_a_folder_gives_each_recording_once_and_no_lookalike(study, tmp_path):
    root = study["ant"].parents[1]
    scipy.io.savemat(root / "answers.mat", {"answers": {"trial": [1, 2], "time": [3, 4]}})
    (root / "cap.lay").write_text("1 0.1 0.2 0.1 0.1 Fp1\n")
    (root / "results.dat").write_text("1 2 3\n")
    (root / "results.data").write_text("1 2 3\n")

    items, _ = find_repairs([root], tmp_path, "fif")

    assert sorted(item.files[0] for item in items) == sorted(study.values())
    in_study = {path for path in root.glob("*/**/*") if path.is_file()}
    assert in_study <= {file for item in items for file in item.files}


@pytest.mark.parametrize("name", WRITERS)
@pytest.mark.slow
def test_a_cut_file_is_refused_and_leaves_no_output(study, tmp_path, capsys, name):
    folder = shutil.copytree(study[name].parent, tmp_path / "in")
    files = recording_files(path := folder / study[name].name)
    samples = next((file for file in files if file.suffix in (".meg4", ".tdat")), None)
    samples = samples or max(files, key=lambda file: file.stat().st_size)
    samples.write_bytes(samples.read_bytes()[: samples.stat().st_size * 7 // 8 + 1])

    assert main(["reconstruct", str(path), "-o", str(tmp_path / "b.fif"), "--bad-channels=Cz"])

    assert "damaged" in capsys.readouterr().err
    assert list(tmp_path.iterdir()) == [folder]


@pytest.mark.parametrize("name", sorted(WRITERS.keys() - {"nexstim"}))  # which has no header
def test_a_damaged_header_is_refused(study, tmp_path, name):
    files = recording_files(uploaded(study[name], tmp_path))
    headers = (".dap", ".dpa", ".res4", ".tidx", ".head")
    header = next((file for file in files if file.suffix in headers), files[0])
    header.write_bytes(np.random.default_rng(0).bytes(header.stat().st_size))
    with pytest.raises(InputError):
        opened(find_recording(tmp_path), tmp_path)


@pytest.mark.parametrize(
    ("name", "lost"),
    [
        ("curry 7", "a.rs3"),
        ("curry 8", "a.cdt.dpa"),
        ("curry 8", "a.cdt"),
        ("mef", "Cz-000001.tidx"),
        ("nicolet", "a.head"),
        ("nihon kohden", "a.EEG"),
        ("persyst", "b.dat"),
    ],
)
def test_a_missing_part_is_named(study, tmp_path, name, lost):
    for file in recording_files(study[name]):
        shutil.copyfile(file, tmp_path / file.name)
    (tmp_path / lost).unlink()
    with pytest.raises(InputError, match=f"(?i){lost}"):
        opened(find_recording(tmp_path), tmp_path)


def test_a_reader_that_is_not_installed_is_named_with_its_command(study, monkeypatch):
    absent = replace(cnt.ANT, needs="antio_absent")
    monkeypatch.setattr(table, "INPUT_FORMATS", (absent, *INPUT_FORMATS))
    assert recording_files(study["ant"])[0] == study["ant"]  # so a client can send it
    with pytest.raises(InputError, match="pip install antio_absent"):
        opened(study["ant"])


@pytest.mark.parametrize("name", ["nihon kohden", "persyst"])
def test_an_event_that_is_not_utf8_is_kept(study, name):
    assert annotations(opened(study[name]).inst) == [(600, 600, "yeux fermés", ())]


def test_an_event_in_utf8_is_kept(tmp_path):
    path = writers.nihon_kohden(microvolts(), tmp_path, blocks=1, note="閉眼".encode())
    assert annotations(opened(path).inst) == [(600, 600, "閉眼", ())]


@pytest.mark.parametrize(
    ("name", "text"), [("nihon kohden, paused", "yeux fermés"), ("mef", "Note: tone")]
)
def test_a_pause_is_a_boundary_and_the_event_after_it_keeps_its_place(study, name, text):
    recording = opened(study[name])
    assert recording.pieces == [(0, 400), (400, 800)]
    assert (600, 600, text, ()) in annotations(recording.inst)


def test_depth_contacts_with_scalp_names_are_left_alone(tmp_path):
    names = ["Fp1", "Fp2", "Fz", "Cz", "T7", "T8", "P1", "P2", "P3", "O1", "O2", "O3"]
    assert opened(writers.blackrock(microvolts(), tmp_path, names)).names == names[:6]


@pytest.mark.slow
def test_fieldtrip_trials_are_epochs_with_their_codes_units_and_positions(tmp_path):
    placed = opened(writers.v_amp(microvolts(), tmp_path)).positions
    labels = np.array(NAMES, object)
    nose_first = 1000 * placed[:, [1, 0, 2]] * [1, -1, 1]
    path = writers.fieldtrip(
        microvolts() / 1000,
        tmp_path,
        trials=4,
        trialinfo=[[3, 0.5], [4, 0.6], [3, 0.7], [4, 0.8]],
        hdr={"label": labels, "chanunit": np.full(len(NAMES), "mV", object)},
        elec={"label": labels, "chanpos": nose_first, "unit": "mm", "coordsys": "ctf"},
    )

    recording = opened(path)

    assert (recording.inst.tmin, recording.inst.events[:, 2].tolist()) == (-0.25, [3, 4, 3, 4])
    assert_allclose(1e6 * recording.read(0, 800), microvolts())
    assert_allclose(recording.positions, placed)


@pytest.mark.parametrize(
    ("name", "channel", "read"),
    [
        ("ant/test_CA_208.cnt", "Cz", mne.io.read_raw_ant),
        ("neuroscan/scan41_short.cnt", "10", partial(mne.io.read_raw_cnt, data_format="int16")),
        ("nihon_kohden/MB0400FU.EEG", "Cz", mne.io.read_raw_nihon),
    ],
)
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.slow
def test_amplifiers_own_files_are_repaired(shared, tmp_path, name, channel, read):
    path = shared / "recordings/cases" / name
    before, result = read(path), repair(path, bad_channels=channel)

    assert changed(before, result.raw).keys() - set(before.info["bads"]) == {channel}
    assert set(annotations(before)) < set(annotations(result.raw))
    assert sorted(recording_files(path)) == sorted(path.parent.iterdir())
    sent = opened(uploaded(path, tmp_path), tmp_path)
    assert_array_equal(sent.inst.get_data(), before.get_data())


@pytest.mark.slow
def test_damage_inside_ants_packed_samples_is_refused(shared, tmp_path):
    content = bytearray((shared / "recordings/cases/ant/test_CA_208.cnt").read_bytes())
    content[300_000:300_064] = np.random.default_rng(0).bytes(64)
    with pytest.raises(InputError, match="samples do not unpack"):
        opened(writers.saved(tmp_path / "a.cnt", content))
    assert format_of(tmp_path / "a.cnt") is cnt.ANT


@pytest.mark.slow
def test_an_ant_file_that_would_crash_its_reader_is_refused(tmp_path):
    with pytest.raises(InputError, match="lacks the recording information"):
        opened(writers.ant(microvolts(), tmp_path, info=b""))


def fieldtrip_average(data, folder):
    fields = {"avg": data, "time": np.arange(800) / 200, "label": np.array(NAMES, object)}
    scipy.io.savemat(folder / "a.mat", {"erp": fields})
    return folder / "a.mat"


AVERAGES = {
    "ctf": partial(writers.ctf, averaged=40),
    "curry": partial(writers.curry, epochs=[("tone", 40, 1, 1)]),
    "evoked": lambda data, _: mne.EvokedArray(data, mne.create_info(NAMES, 200, "eeg")),
    "fieldtrip": fieldtrip_average,
    "kit": partial(writers.kit, kind=2),
    "mff": partial(writers.mff, averaged=True),
    "neuroscan": lambda data, folder: writers.neuroscan(data, folder).rename(folder / "a.avg"),
    "v-amp": partial(writers.v_amp, more="Averaged=YES\n"),
}


@pytest.mark.parametrize("name", AVERAGES)
def test_an_average_is_refused_as_one(tmp_path, name):
    with pytest.raises(InputError, match=r"holds averaged responses\. Repair the continuous"):
        opened(AVERAGES[name](microvolts(), tmp_path))


@pytest.mark.parametrize(
    ("write", "edges"),
    [
        (partial(writers.ctf, before_trigger=20), [0, 200, 400, 600, 800]),
        (partial(writers.curry, NumTrials=2, NumSamples=400), [0, 400, 800]),
        (writers.mff, [0, 400, 800]),
        (partial(writers.neuroscan, resumed_at=300), [0, 300, 800]),
        (partial(writers.persyst, sample_times="0=50\n200=51.001\n500=62.5\n"), [0, 500, 800]),
        (writers.ctf, [0, 800]),
    ],
)
def test_what_was_recorded_apart_is_kept_apart(tmp_path, write, edges):
    assert opened(write(microvolts(), tmp_path)).pieces == list(pairwise(edges))


@pytest.mark.parametrize("write", [writers.ant, writers.curry])
@pytest.mark.slow
def test_a_unit_other_than_microvolts_counts(tmp_path, write):
    recording = opened(write(microvolts(), tmp_path, unit="nV"))
    assert_allclose(1e9 * recording.read(0, 800), microvolts(), atol=0.01)


def test_a_v_amps_marker_keeps_its_channel(tmp_path):
    writers.saved(
        tmp_path / "a.amrk", "[Marker Infos]\nMk1=Comment,fermé,101,50,3\n".encode("cp1252")
    )
    raw = opened(writers.v_amp(microvolts(), tmp_path, "MarkerFile=a.amrk\n")).inst
    assert annotations(raw) == [(100, 150, "Comment/fermé", ("F3",))]


def test_bci2000s_states_that_change_are_channels(study):
    raw = opened(study["bci2000"]).inst
    assert raw.ch_names[len(NAMES) :] == ["STI 014", "TargetCode"]
    assert_array_equal(raw.get_data("TargetCode")[0], 5 * (np.arange(800) >= 300))


def test_the_segments_of_an_ant_recording_are_pieces(tmp_path):
    path = writers.ant(microvolts(), tmp_path)
    lines = ["NumberSegments=\t3", "4.5e+04\t1.0e+01\t300", "4.5e+04\t2.0e+01\t100", ""]
    (tmp_path / "a.seg").write_text("\r\n".join(lines))
    assert opened(path).pieces == [(0, 400), (400, 700), (700, 800)]

    (tmp_path / "a.seg").write_text("NumberSegments=\t2\n45000\t10\t900\n")
    with pytest.raises(InputError, match=r"a\.seg lists more samples than a\.cnt holds"):
        opened(path)


def test_nihon_kohdens_marker_word_is_named(study):
    assert any("marker word" in note for note in opened(study["nihon kohden"]).notes)


def test_currys_head_has_its_nose_in_front(study, tmp_path):
    placed = opened(study["v-amp"]).positions
    recording = opened(writers.curry(microvolts(), tmp_path, points=placed * [-1000, -1000, 1000]))

    assert_allclose(recording.positions, placed, atol=1e-6)
    assert locations(recording.inst)["Fp2"][:2].min() > 0 and not recording.warnings
    digitised = recording.inst.get_montage().get_positions()
    assert digitised["nasion"][1] > 0
    points = [one["r"] for one in recording.inst.info["dig"] if one["kind"] == FIFF.FIFFV_POINT_EEG]
    assert_allclose(points, placed, atol=1e-6)


def test_currys_epochs_are_read_without_pandas(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "pandas", None)
    epochs = [("rare", 1, 7, 1), ("usual", 1, 8, 0), ("usual", 1, 8, 1), ("rare", 1, 7, 1)]
    recording = opened(writers.curry(microvolts(), tmp_path, epochs=epochs, TriggerOffsetUsec=-1e5))

    inst = recording.inst
    assert (inst.tmin, inst.event_id) == (-0.1, {"rare": 7, "usual": 8})
    assert inst.events[:, 2].tolist() == [7, 8, 8, 7]
    assert_allclose(1e6 * recording.read(0, 800), microvolts())
    assert "Curry rejected the epochs 1: they stay." in recording.notes


def test_currys_compressed_file_is_refused_as_compressed(tmp_path):
    path = writers.curry(microvolts(), tmp_path, DataGuid="{2912E8D8-F5C8-4E25-A8E7-A1385967DA09}")
    path.write_bytes(path.read_bytes()[:9000])
    with pytest.raises(InputError, match="compressed format"):
        opened(path)


def test_currys_events_in_windows_1252_are_kept(tmp_path):
    text = "NUMBER_LIST START_LIST\n600 0 7 0 600 600 0 0 0 0 0\nNUMBER_LIST END_LIST\n"
    text += "REMARK_LIST START_LIST\nyeux fermés\nREMARK_LIST END_LIST\n"
    writers.saved(tmp_path / "a.cdt.cef", text.encode("cp1252"))
    recording = opened(writers.curry(microvolts(), tmp_path))
    assert annotations(recording.inst) == [(600, 600, "yeux fermés", ())]
