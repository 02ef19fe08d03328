"""A study never keeps a stale result, and never trips over what an earlier run left."""

import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from threading import Event

import mne_bids
import pytest

from nasion.atomic import Guard
from nasion.recording import simulate
from nasion.study import work
from nasion.study.ledger import Ledger
from nasion_service.cli import main

QUICK = ["--model=spline", "--no-check", "--bad-channels=Fz"]
RELEASED = Path(__file__).parent / "released/ledger-2"


@pytest.fixture
def study(tmp_path):
    (folder := tmp_path / "study").mkdir()
    simulate(3, n_channels=8).save(folder / "a_raw.fif")
    return folder


@pytest.fixture
def run(capsys, study):
    def call(*flags, source=study, output=study.parent / "out"):
        code = main(["reconstruct", str(source), "-o", str(output), *QUICK, *map(str, flags)])
        return code, "".join(capsys.readouterr())

    return call


@pytest.fixture
def plain_reports(monkeypatch):
    """Drawing one takes a second, and these tests ask only which run it was written by."""
    monkeypatch.setattr("nasion.report.document.render_report", lambda x: x.summary.message)


def edit_in_disguise(file, old, new):
    before = file.stat()
    assert len(old) == len(new) and old in file.read_bytes()
    file.write_bytes(file.read_bytes().replace(old, new, 1))
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.slow
def test_a_bad_event_that_moves_in_a_bids_table_is_repaired_where_it_now_lies(run, tmp_path):
    raw = simulate(6, n_channels=8)
    raw.annotations.append(1.25, 1, "BAD_move")
    path = mne_bids.BIDSPath("01", task="rest", root=tmp_path / "bids", datatype="eeg")
    mne_bids.write_raw_bids(raw, path, allow_preload=True, format="BrainVision", verbose="error")
    run(source=path.root)
    assert "already done" in run(source=path.root)[1]

    edit_in_disguise(next(path.root.rglob("*_events.tsv")), b"1.25", b"3.25")
    code, said = run(source=path.root)

    assert (code, said.splitlines()[0]) == (0, "Made again: sub-01_task-rest_events.tsv changed.")
    assert "3.25" in next((tmp_path / "out").rglob("*_events.tsv")).read_text()


@pytest.mark.slow
def test_each_change_that_could_alter_a_result_is_named(run, study, monkeypatch, tmp_path):
    places = simulate(1, n_channels=8).get_montage().get_positions()["ch_pos"]
    rows = [f"{name} {x:.4f} {y:.4f} {z:.4f}\n" for name, (x, y, z) in places.items()]
    (montage := tmp_path / "cap.sfp").write_text("".join(rows))
    run()

    assert "--seed changed" in run("--seed=3")[1]
    assert "--montage, --seed changed" in run("--montage", montage)[1]
    edit_in_disguise(montage, b" 0.0", b" 0.1")
    assert "Made again: cap.sfp changed." in run("--montage", montage)[1]
    monkeypatch.setattr(work, "METHOD_VERSION", 0)
    assert "Made again: nasion's method changed." in run("--montage", montage)[1]
    simulate(3, n_channels=8, seed=5).save(study / "a_raw.fif", overwrite=True)
    assert "Made again: a_raw.fif changed." in run("--montage", montage)[1]
    (study / "a_raw.fif").touch()
    assert "already done" in run("--montage", montage)[1]


def test_a_missing_companion_is_made_again_and_an_edited_one_is_kept(run, tmp_path):
    run("--format=brainvision")
    (tmp_path / "out/a_raw.eeg").unlink()

    assert "Made again: a_raw.eeg is missing." in run("--format=brainvision")[1]
    (markers := tmp_path / "out/a_raw.vmrk").write_text("a morning's work")
    assert "already done" in run("--format=brainvision")[1]
    assert "a_raw.vmrk is already there" in run("--format=brainvision", "--seed=1")[1]
    assert markers.read_text() == "a morning's work"


def test_a_copy_of_the_outputs_and_of_the_study_carries_on(run, study, tmp_path):
    run()
    for folder in ("study", "out"):
        shutil.copytree(tmp_path / folder, tmp_path / "copy" / folder, copy_function=shutil.copy)

    assert "already done" in run(output=tmp_path / "copy/out")[1]
    assert "already done" in run(source=tmp_path / "copy/study", output=tmp_path / "copy/out")[1]


@pytest.mark.parametrize("earlier", [False, True])
@pytest.mark.parametrize("last", ["a_raw.fif", "a_raw_report.html"])
@pytest.mark.slow
def test_a_run_that_was_interrupted_carries_on(
    run, monkeypatch, plain_reports, tmp_path, last, earlier
):
    real = Guard.publish

    def interrupted(self, drafts, folder):
        paths = real(self, drafts, folder)
        if paths[0] == tmp_path / "out" / last:
            raise KeyboardInterrupt
        return paths

    if earlier:
        run("--report", "--bad-channels=F3")
    with monkeypatch.context() as patch:
        patch.setattr(Guard, "publish", interrupted)
        assert run("--report")[0] == 130

    code, said = run("--report")
    assert (code, "Made again" in said) == (0, True)
    assert (tmp_path / "out/a_raw_report.html").exists()
    assert "already done" in run("--report")[1]


def test_a_report_is_renewed_with_its_output(run, plain_reports, tmp_path):
    run("--report")

    run("--bad-channels=F3")

    assert "F3" in (tmp_path / "out/a_raw_report.html").read_text()


@pytest.mark.parametrize("output", ["out", "out/named_raw.fif"])
@pytest.mark.slow
def test_of_two_runs_for_one_output_the_second_waits_and_skips(
    run, study, monkeypatch, capsys, output
):
    real, working, waiting = work.run_locally, Event(), Event()
    finished = []

    def finish(item, *arguments):
        finished.append(item.target.name)
        if len(finished) == 1:
            working.set()
            assert waiting.wait(60)
        return real(item, *arguments)

    monkeypatch.setattr(work, "run_locally", finish)
    monkeypatch.setattr("tqdm.tqdm.write", lambda *_: waiting.set())
    source, target = study / "a_raw.fif", study.parent / output
    command = ["reconstruct", str(source), "-o", str(target), *QUICK]
    with ThreadPoolExecutor() as pool:
        first = pool.submit(main, command)
        assert working.wait(60)
        beside = run(source=source, output=study.parent / "out/other_raw.fif")
        codes = [beside[0], main(command), first.result()]

    assert (codes, len(finished)) == ([0, 0, 0], 2)
    assert "already done" in capsys.readouterr().out
    assert not list(study.parent.rglob(".nasion-*"))


def test_a_damaged_ledger_costs_no_file(run, tmp_path):
    run()
    next((tmp_path / "out/.nasion").iterdir()).write_text('{"format": 2, "rec')

    code, said = run()

    assert (code, "--overwrite" in said) == (1, True)


def test_an_entry_of_format_2_still_opens(tmp_path):
    entry = Ledger(RELEASED).recall(RELEASED / "a_raw.fif")

    assert entry.recipe.options["bad_channels"] == "Fz"
    assert list(entry.files) == list(entry.recipe.recording) == ["a_raw.fif"]
    assert entry.summary["rebuilt"][0]["channel"] == "Fz"


def test_an_entry_of_a_failure_still_opens():
    book = Ledger(RELEASED.with_name("ledger-failed-1"))

    entry = book.read(book.place(book.folder / "a_raw.fif", "failed"))

    assert (entry.name, entry.source) == ("a_raw.fif", "a_raw.fif") and entry.error


def test_an_entry_of_a_shared_file_still_opens():
    folder = RELEASED.with_name("ledger-shared-1")

    assert Ledger(folder).made_shared(folder / "nasion-summary.csv")
