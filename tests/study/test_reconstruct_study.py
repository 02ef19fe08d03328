"""A study from Python."""

import csv

import mne
import numpy as np
import pytest
from numpy.testing import assert_allclose

import nasion
from nasion.recording import simulate
from nasion_service import Client
from nasion_service.cli import main

QUICK = {"bad_channels": ["Fz"], "check": False}


@pytest.fixture
def study(tmp_path):
    (folder := tmp_path / "study").mkdir()
    simulate(8, 128, 8).save(folder / "a_raw.fif")
    simulate(8, 128, 8, seed=1).export(folder / "b.edf")
    return folder


def statuses(table):
    return {row["recording"]: row["status"] for row in table.to_pylist()}


@pytest.mark.slow
def test_it_returns_the_table_that_it_writes_and_the_command_finds_its_work_done(study, capsys):
    (study / "c_raw.fif").write_text("not EEG")

    with pytest.warns(RuntimeWarning, match="c_raw.fif failed"):
        table = nasion.reconstruct_study(
            str(study), out := study.parent / "out", bad_channels=["Fz"]
        )

    assert statuses(table) == {"c_raw.fif": "failed", "a_raw.fif": "done", "b.edf": "done"}
    written = list(csv.DictReader((out / "nasion-summary.csv").read_text("utf-8-sig").splitlines()))
    assert table.column_names == list(written[0])
    assert table["recording"].to_pylist() == [row["recording"] for row in written]
    direct = nasion.reconstruct(study / "a_raw.fif", bad_channels="Fz")
    [row] = [row for row in table.to_pylist() if row["recording"] == "a_raw.fif"]
    assert row["expected_nmse"] == direct.summary["rebuilt"][0]["expected_nmse"]
    assert_allclose(mne.io.read_raw(out / "a_raw.fif").get_data(), direct.raw.get_data(), 1e-6)
    main(["reconstruct", str(study), "-o", str(out), "--bad-channels=Fz"])
    assert "1 failed, 2 skipped" in capsys.readouterr().out


@pytest.mark.slow
def test_an_option_that_is_an_object_counts_by_its_content(study):
    mask = np.zeros((8, 8 * 128), bool)

    def run(seed):
        options = {"calibration": nasion.calibrate(simulate(8, 128, 8, seed=seed)), "mask": mask}
        table = nasion.reconstruct_study(
            [study / "b.edf"], study.parent / "out", **QUICK, **options
        )
        return table["status"][0].as_py()

    assert [run(2), run(2), run(3)] == ["done", "skipped", "done"]
    mask[2, 100:200] = True
    assert run(3) == "done"


def test_a_server_gives_the_same_files_and_as_privately(study, server):
    simulate(8, 128, 8, seed=2).export(study / "c.vhdr")
    for path in study.iterdir():
        path.chmod(0o600)
    here, there = study.parent / "here", study.parent / "there"

    nasion.reconstruct_study(study, here, **QUICK)
    with Client(server.url) as client:
        table = nasion.reconstruct_study(study, there, server=client, **QUICK)
        job = client.submit(study / "b.edf", **QUICK)
        downloaded = client.download(job, study.parent / "downloads")
        client.report(job, report := study.parent / "report.html")
        report.write_text("mine"), downloaded[0].write_text("mine")
        with pytest.raises(nasion.InputError, match="already there"):
            client.download(job, study.parent / "downloads")
        with pytest.raises(nasion.InputError, match="already there"):
            client.report(job, report)

    assert set(statuses(table).values()) == {"done"}
    assert {x.name for x in here.iterdir()} == {x.name for x in there.iterdir()}
    for name in ("a_raw.fif", "b.edf", "c.vhdr"):
        ours, theirs = (mne.io.read_raw(folder / name).get_data() for folder in (here, there))
        assert_allclose(theirs, ours, atol=1e-10)
    written = [*there.glob("[!.]*"), *downloaded, report]
    assert {path.stat().st_mode & 0o077 for path in written} == {0}
