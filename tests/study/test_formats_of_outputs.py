"""A folder's outputs keep their own format wherever their file can be patched."""

import json
import os
import shutil
import zipfile

import edfio
import mne
import numpy as np
import pytest

import nasion
from nasion.recording import simulate
from nasion.study import run_study
from nasion.study.ledger import Ledger

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
OPTIONS = {"model": "spline", "check": False, "bad_channels": "Fz"}


@pytest.fixture
def study(tmp_path):
    (folder := tmp_path / "study").mkdir()
    simulate(3, n_channels=8).export(folder / "a.edf")
    return folder


def run(study, options=(), **more):
    return run_study("reconstruct", [study], study.parent / "out", OPTIONS | dict(options), **more)


def made(result):
    assert {row.status for row in result.rows} <= {"done", "skipped"}, result.rows
    return [row.target.name for row in result.rows]


@pytest.mark.slow
def test_each_output_is_patched_if_the_summary_says_that_it_can_be(study):
    raw = simulate(3, n_channels=8)
    for name in ("b.bdf", "c.vhdr", "d.set"):
        raw.export(study / name)
    header = f"# sfreq=256\n{','.join(raw.ch_names)}"
    np.savetxt(study / "e.csv", 1e6 * raw.get_data().T, "%.3f", ",", header=header, comments="")
    raw.save(study / "f_raw.fif.gz")
    with zipfile.ZipFile(study / "g.zip", "w") as packed:
        packed.write(study / "a.edf", "a.edf")

    result = run(study)

    assert made(result) == ["a.edf", "b.bdf", "c.vhdr", "d.set", "e.csv", "f_raw.fif", "g.edf"]
    for row in result.rows:  # by which the server chooses its default
        summary = Ledger(study.parent / "out").recall(row.target).summary
        assert summary["outputs"][0]["patched"] == (row.target.suffix != ".fif")
    direct = nasion.reconstruct(study / "a.edf", **OPTIONS).save(study.parent / "direct.edf")
    assert result.rows[0].target.read_bytes() == direct.read_bytes()


def test_with_added_channels_an_output_is_a_fif_unless_same_is_asked_for(study):
    assert made(run(study, {"add_channels": "Oz"})) == ["a.fif"]
    assert made(run(study, {"add_channels": "Oz"}, format="same")) == ["a.edf"]


def as_released(out):
    """Give the ledger's entries the fields that 0.2.0 wrote. It had none for the table."""
    for place in out.glob(".nasion/*.json"):
        entry = json.loads(place.read_text())
        if entry.pop("replacing", None) is None:
            place.unlink()
        else:
            entry["recipe"]["method"] = {"code": "82f8a0dd936d1acf"}
            place.write_text(json.dumps(entry))


@pytest.mark.slow
def test_a_folder_that_a_release_filled_with_fifs_goes_on_with_them(study):
    shutil.copy(study / "a.edf", study / "b.edf")
    run(study, format="fif")
    as_released(out := study.parent / "out")
    shutil.copy(study / "a.edf", study / "new.edf")

    again = run(study, {"bad_channels": "F3"})

    assert made(again) == ["a.fif", "b.fif", "new.fif"] and not list(out.glob("*.edf"))
    assert "F3" in mne.io.read_raw(out / "a.fif").info["description"]
    assert again.tables.files[0] == out / "nasion-summary.csv"
    assert ["--format same" in warning for warning in again.warnings] == [True]
    changed = run(study, format="same")
    assert changed.rows[0].remarks == ["a.fif is from an earlier run, and was not made again."]
    assert made(changed) == made(run(study)) == ["a.edf", "b.edf", "new.edf"]


@pytest.mark.parametrize("edited", [False, True])
@pytest.mark.slow
def test_a_releases_report_and_table_are_renewed_unless_they_were_edited(
    study, monkeypatch, edited
):
    monkeypatch.setattr("nasion.report.document.render_report", lambda x: x.summary.message)
    shutil.copy(study / "a.edf", study / "b.edf")
    table = run(study, format="fif", report=True).tables.files[0]
    (report := table.with_name("a_report.html")).write_text("with no checksum")
    as_released(table.parent)
    if edited:
        os.utime(report, ns=(0, report.stat().st_mtime_ns + 60 * 10**9))
        table.write_bytes(table.read_bytes().replace(b",spline,", b",mine,", 1))

    again = run(study)

    assert (report.read_text() == "with no checksum") == edited
    assert (again.rows[0].status == "failed", again.tables.files[0] != table) == (edited, edited)


def test_two_formats_of_one_recording_share_their_sidecars(study):
    for seed, format in enumerate(["edf", "brainvision", "edf"]):
        assert (
            run(study, {"bad_channels": ["Fz", "F3", "F4"][seed]}, format=format).rows[0].status
            == "done"
        )


@pytest.mark.parametrize("edited", [False, True])
def test_an_output_of_which_a_release_kept_no_digest_is_known_by_its_time(study, edited):
    """As after any run of 0.2.0 whose -o was a relative path."""
    [row] = run(study, format="fif").rows
    as_released(row.target.parent)
    [place] = row.target.parent.glob(".nasion/*")
    files = {"out/a.fif": {"content": None, "stat": []}}
    place.write_text(json.dumps(json.loads(place.read_text()) | {"files": files}))
    if edited:
        os.utime(row.target, ns=(0, place.stat().st_mtime_ns + 1000))

    assert [run(study).rows[0].status for _ in range(2)] == (
        ["failed", "failed"] if edited else ["done", "skipped"]
    )


def test_an_edf_of_annotations_alone_is_passed_over(study):
    stages = [edfio.EdfAnnotation(0, 30, "Sleep stage W")]
    edfio.Edf([], annotations=stages).write(study / "a-Hypnogram.edf")

    assert made(run(study)) == ["a.edf"]
