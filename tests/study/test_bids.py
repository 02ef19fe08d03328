"""BIDS datasets, through the command."""

import csv
import json
import shutil
import subprocess
import sys
from pathlib import Path

import mne
import mne_bids
import pytest
from numpy.testing import assert_allclose

from benchmarks import loopback
from nasion import InputError
from nasion.recording.simulation import simulate
from nasion.study.finding import find_repairs
from nasion_service.cli import main
from recording.patching.patch_kit import edf_differences, within
from recording.recording_kit import locations, repair

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
RUN = "sub-01/eeg/sub-01_task-odd"
EVENTS = (
    "onset\tduration\ttrial_type\tchannel\trt\tHED\n"
    "1.0\t0\ttarget\tn/a\t0.43\tSensory-event\n"
    "1.0\t0\tn/a\tn/a\tn/a\tn/a\n"
    "2.0\t1\tBAD_pop\tPz|P3\tn/a\tn/a\n"
)
ABOUT_EVENTS = {
    "trial_type": {"Levels": {"target": "A high tone", "BAD_pop": "An electrode's pop"}},
    "channel": {"Description": "Those that it concerns", "Delimiter": "|"},
    "rt": {"Description": "Reaction time", "Units": "s"},
}


def rows_of(path):
    with path.open(encoding="utf-8-sig") as file:
        return list(csv.DictReader(file, delimiter="\t"))


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def dataset(root, format="BrainVision"):
    """Cz is bad. Its channels are listed by name, and its maker is told at the top alone."""
    raw = simulate(6).set_montage("biosemi64")
    raw.info["bads"] = ["Cz"]
    path = mne_bids.BIDSPath(root=root, subject="01", task="odd", datatype="eeg")
    mne_bids.write_raw_bids(raw, path, allow_preload=True, format=format)
    heading, *lines = (table := root / f"{RUN}_channels.tsv").read_text("utf-8").splitlines(True)
    table.write_text("".join([heading, *sorted(lines)]), "utf-8")
    (root / f"{RUN}_events.tsv").write_text(EVENTS)
    (root / "task-odd_events.json").write_text(json.dumps(ABOUT_EVENTS))
    fields = json.loads((root / f"{RUN}_eeg.json").read_text())
    del fields["Manufacturer"]
    (root / f"{RUN}_eeg.json").write_text(json.dumps(fields))
    (root / "task-odd_eeg.json").write_text('{"Manufacturer": "ANT", "HardwareFilters": "n/a"}')
    described = json.loads((root / "dataset_description.json").read_text())
    (root / "dataset_description.json").write_text(json.dumps(described | {"HEDVersion": "8.3.0"}))
    return raw, path


def derive(root, *flags):
    out = root / "derivatives/nasion"
    assert main(["reconstruct", str(root), "-o", str(out), "--model=spline", *flags]) == 0
    return out


@pytest.mark.parametrize("format", ["fif", "edf", "eeglab"])
@pytest.mark.slow
def test_a_derivative_keeps_events_and_inherited_fields_and_says_what_was_rebuilt(tmp_path, format):
    raw, source = dataset(tmp_path)
    before, spans = contents(tmp_path), [(2, 3, "Pz"), (2, 3, "P3")]

    out = derive(tmp_path, f"--format={format}", "--add-channels=Oz")

    back = mne_bids.read_raw_bids(
        source.copy().update(root=out, description="nasion", extension=None)
    )
    expected = repair(raw, bad_spans=spans, add_channels="Oz").raw
    assert back.info["bads"] == [] and back.ch_names == expected.ch_names
    assert_allclose(back.get_data(), expected.get_data(), atol=2e-8)
    assert_allclose(locations(back)["Cz"], locations(raw)["Cz"], atol=1e-6)
    run = f"{out / RUN}_desc-nasion"
    assert Path(f"{run}_events.tsv").read_text() == EVENTS
    assert json.loads(Path(f"{run}_events.json").read_text()) == ABOUT_EVENTS
    said = {x["name"]: x["status_description"] for x in rows_of(Path(f"{run}_channels.tsv"))}
    assert {name: text.split(" by ")[0] for name, text in said.items() if text != "n/a"} == {
        **dict.fromkeys(("P3", "Pz"), "rebuilt in part"),
        **{"Cz": "rebuilt", "Oz": "added"},
    }
    assert {x["channel"] for x in rows_of(Path(f"{run}_repairs.tsv"))} == {"Cz", "Oz", "P3", "Pz"}
    sidecar = json.loads(Path(f"{run}_eeg.json").read_text())
    assert sidecar["Manufacturer"] == "ANT" and sidecar["Sources"] == [f"bids:raw:{RUN}_eeg.vhdr"]
    assert sidecar["NasionSummary"]["model"] == "spline"
    description = json.loads((out / "dataset_description.json").read_text())
    assert description["DatasetType"] == "derivative"
    assert description["GeneratedBy"][0]["Name"] == "nasion"
    assert contents(tmp_path).items() >= before.items()


@pytest.mark.slow
def test_a_run_in_its_own_format_is_patched(tmp_path):
    dataset(tmp_path, "EDF")

    out = derive(tmp_path, "--format=same")

    found = edf_differences(tmp_path / f"{RUN}_eeg.edf", out / f"{RUN}_desc-nasion_eeg.edf")
    assert set(found) == {"Cz", "P3", "Pz", "EDF Annotations"}
    assert list(found["Pz"]) == ["stored"] and within(found["Pz"]["stored"], 512, 768)
    assert "removed" not in found["EDF Annotations"]


@pytest.mark.parametrize("has_table", [False, True])
@pytest.mark.parametrize("format", ["same", "brainvision"])
@pytest.mark.slow
def test_a_channel_that_is_not_eeg_by_its_name_is_not_called_eeg(tmp_path, has_table, format):
    raw = simulate(4, 128, 8)
    raw.rename_channels({raw.ch_names[-1]: "ECG"})
    path = mne_bids.BIDSPath(root=tmp_path, subject="01", task="odd", datatype="eeg")
    mne_bids.write_raw_bids(raw, path, allow_preload=True, format="EDF")
    if not has_table:
        (tmp_path / f"{RUN}_channels.tsv").unlink()

    run = f"{derive(tmp_path, f'--format={format}', '--no-check') / RUN}_desc-nasion"

    assert [x["type"] for x in rows_of(Path(f"{run}_channels.tsv"))] == [*["EEG"] * 7, "ECG"]
    fields = json.loads(Path(f"{run}_eeg.json").read_text())
    assert (fields["EEGChannelCount"], fields["ECGChannelCount"]) == (7, 1)


@pytest.mark.slow
def test_a_run_that_states_no_unit_is_judged_by_its_size(tmp_path):
    raw, _ = dataset(tmp_path, "EDF")
    content = (file := tmp_path / f"{RUN}_eeg.edf").read_bytes()
    file.write_bytes(content.replace(b"uV      ", b" " * 8, len(raw.ch_names)))

    out = derive(tmp_path, "--format=brainvision", "--no-check")

    back = mne.io.read_raw(out / f"{RUN}_desc-nasion_eeg.vhdr")
    assert_allclose(back.get_data("Fz"), raw.get_data("Fz"), atol=2e-8)
    assert any("taken as uV" in note for note in summary_of(out)["notes"])

    out = derive(tmp_path, "--format=brainvision", "--no-check", "--unit=mV")

    back = mne.io.read_raw(out / f"{RUN}_desc-nasion_eeg.vhdr")
    assert_allclose(back.get_data("Fz"), 1000 * raw.get_data("Fz"), atol=2e-5)


@pytest.mark.slow
def test_the_bids_validator_finds_no_error_in_a_derivative(tmp_path):
    if reason := loopback.missing():  # it would fetch schemas
        pytest.skip(reason)
    dataset(tmp_path)
    (tmp_path / "stimuli/faces").mkdir(parents=True)
    (tmp_path / "stimuli/faces/a.png").write_text("a")
    (tmp_path / f"{RUN}_events.tsv").write_text(
        "onset\tduration\ttrial_type\tstim_file\n1\t0\ttarget\tfaces/a.png\n2\t0\ttarget\tn/a\n"
    )
    [frame] = tmp_path.glob("sub-01/eeg/*coordsystem.json")
    mri = {"IntendedFor": "anat/sub-01_T1w.nii.gz"}
    frame.write_text(json.dumps(json.loads(frame.read_text()) | mri))
    out = derive(tmp_path, "--report")

    validator = Path(sys.executable).with_name("bids-validator-deno")
    run = subprocess.run([*loopback.ON_LOOPBACK, validator, out, "--json"], capture_output=True)

    report = json.loads(run.stdout)
    assert [issue for issue in report["issues"]["issues"] if issue["severity"] == "error"] == []
    assert report["summary"]["totalFiles"] > 8


def summary_of(out, run=RUN):
    return json.loads((out / f"{run}_desc-nasion_eeg.json").read_text())["NasionSummary"]


@pytest.mark.slow
def test_a_run_takes_the_sidecars_that_it_inherits_and_never_a_siblings(tmp_path):
    dataset(tmp_path, "EDF")
    sibling = f"{RUN}_acq-b"
    shutil.copy(tmp_path / f"{RUN}_eeg.edf", tmp_path / f"{sibling}_eeg.edf")
    table = (tmp_path / f"{RUN}_channels.tsv").rename(tmp_path / "task-odd_channels.tsv")
    (tmp_path / f"{sibling}_channels.tsv").write_text(
        table.read_text("utf-8").replace("Cz", "@").replace("Fz", "Cz").replace("@", "Fz"), "utf-8"
    )
    (tmp_path / f"{RUN}_events.tsv").rename(tmp_path / f"{sibling}_events.tsv")

    out = derive(tmp_path)

    assert {x["channel"] for x in summary_of(out)["rebuilt"]} == {"Cz"}
    assert {x["channel"] for x in summary_of(out, sibling)["rebuilt"]} == {"Fz", "P3", "Pz"}


@pytest.mark.parametrize(
    ("events", "names"),
    [
        ("onset\tduration\n", []),
        ("onset\tduration\ttrial_type\tchannel\n", []),
        ("onset\tduration\n1\tn/a\n", ["n/a"]),
        ("onset\tduration\tvalue\r\nn/a\t0\t1\r\n1\t0\t2\r\n\r\n", ["2"]),
        ("onset\tduration\ttrial_type\n-5\t1\tearly\n1\t99\tlong\n99\t0\tlate\n", ["long"]),
        ("onset\tduration\ttrial_type\tvalue\n1\t0\ta\t1\n2\t0\ta\t2\n", ["a/1", "a/2"]),
        ('onset\tduration\ttrial_type\tdescription\n1\t0\t发作\t"a\tb"\n', ["发作"]),
    ],
)
@pytest.mark.slow
def test_every_valid_table_of_events_is_read(tmp_path, events, names):
    dataset(tmp_path, "EDF")
    (tmp_path / f"{RUN}_events.tsv").write_bytes(events.encode())

    [item], _ = find_repairs([tmp_path], tmp_path / "derivatives/nasion", None)

    assert list(item.open().annotations.description) == names
    assert [x["channel"] for x in summary_of(derive(tmp_path))["rebuilt"]] == ["Cz"]


def test_positions_with_x_to_the_nose_are_turned(tmp_path):
    raw, _ = dataset(tmp_path)
    [table] = tmp_path.glob("sub-01/eeg/*electrodes.tsv")
    lines = [f"{name}\t{y}\t{-x}\t{z}\n" for name, (x, y, z) in locations(raw).items()]
    table.write_text("".join(["name\tx\ty\tz\n", *lines]))
    [frame] = tmp_path.glob("sub-01/eeg/*coordsystem.json")
    frame.write_text('{"EEGCoordinateSystem": "EEGLAB", "EEGCoordinateUnits": "m"}')

    [item], _ = find_repairs([tmp_path], tmp_path / "derivatives/nasion", None)

    assert_allclose(locations(item.open())["F3"], locations(raw)["F3"], atol=1e-6)


@pytest.mark.slow
def test_a_derivative_names_no_folder_and_takes_nothing_from_outside_stimuli(tmp_path):
    dataset(root := tmp_path / "Jane Doe")
    (root / f"{RUN}_events.tsv").write_text("onset\tduration\tstim_file\n1\t0\t../README\n")

    assert main(["reconstruct", str(root), "-o", str(tmp_path / "out"), "--model=spline"]) == 0

    assert not any(b"Jane" in content for content in contents(tmp_path / "out").values())
    assert not (tmp_path / "out/README").exists()


@pytest.mark.slow
def test_a_real_dataset_gives_its_bads_and_positions(shared, tmp_path):
    root = shutil.copytree(shared / "recordings/formats/bids/tiny_bids", tmp_path / "raw")
    (root / "task-rest_eeg.json").write_text("{}")
    (root / "task-other_eeg.json").write_text("{}")
    [item], _ = find_repairs([root], root / "derivatives/nasion", None)
    beside = {*(root / "sub-01/ses-eeg").rglob("*.*"), root / "task-rest_eeg.json"}
    assert (item.files[0].suffix, set(item.files)) == (".vhdr", beside)

    derive(root, "--no-check")

    summary = json.loads(item.target.with_suffix(".json").read_text())["NasionSummary"]
    assert [entry["channel"] for entry in summary["rebuilt"]] == ["PO10"]
    back = mne_bids.read_raw_bids(mne_bids.get_bids_path_from_fname(item.target))
    assert back.info["bads"] == []
    assert back.get_channel_types() == item.open().get_channel_types()
    assert_allclose(locations(back)["Fp1"], [-0.0374127, 0.1110214, 0.0498709], atol=1e-6)
    for output in (root, shutil.copytree(root, tmp_path / "other")):
        with pytest.raises(InputError, match="derivatives/nasion"):
            find_repairs([root], output, None)


@pytest.mark.slow
def test_a_run_keeps_its_own_format_and_is_as_private_as_it_was(tmp_path):
    dataset(tmp_path, "EDF")
    (tmp_path / f"{RUN}_eeg.edf").chmod(0o600)

    out = derive(tmp_path, "--no-check")

    assert (out / f"{RUN}_desc-nasion_eeg.edf").exists() and not list(out.rglob("*.vhdr"))
    assert {path.stat().st_mode & 0o077 for path in contents(out)} == {0}


@pytest.mark.slow
def test_an_edited_description_is_kept_and_an_unedited_table_follows_its_source(tmp_path, capsys):
    dataset(tmp_path)
    described = derive(tmp_path, "--no-check") / "dataset_description.json"
    described.write_text(edited := json.dumps(json.loads(described.read_text()) | {"Authors": []}))
    (tmp_path / "participants.tsv").write_text(table := "participant_id\tage\nsub-01\t30\n")

    out = derive(tmp_path, "--no-check", "--seed=1")

    assert (described.read_text(), (out / "participants.tsv").read_text()) == (edited, table)
    assert "Kept dataset_description.json" in capsys.readouterr().out


def test_someone_elses_sidecar_in_a_derivative_is_spared(tmp_path, capsys):
    dataset(tmp_path)
    (theirs := tmp_path / f"derivatives/nasion/{RUN}_desc-nasion_events.tsv").parent.mkdir(
        parents=True
    )
    theirs.write_text("mine")

    code = main(
        ["reconstruct", str(tmp_path), "-o", str(tmp_path / "derivatives/nasion"), "--no-check"]
    )

    assert (code, contents(theirs.parent)) == (1, {theirs: b"mine"})
