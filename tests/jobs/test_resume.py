"""What a job stores in order to resume, and when it throws that away."""

import json
import pickle
import shutil

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import nasion
from nasion.executors import RESULT, ThreadExecutor, Workspace
from nasion.jobs import Request, Uploaded, make_request, resume, run
from nasion.options import RepairOptions
from nasion.recording import simulate
from nasion.store import FolderStore
from nasion.zuna import runner


def request_in(root, name="a_raw.fif", **options):
    store = FolderStore(root)
    options = RepairOptions.parse({"bad_channels": "Fz", "check": False} | options)
    return Request("reconstruct", Uploaded(store, "upload", name), options, Workspace(store))


def stamps(root):
    return {file.name: file.stat().st_mtime_ns for file in (root / "work" / RESULT).iterdir()}


@pytest.fixture
def root(tmp_path):
    """A store with a job of two segments, the second of which is still to do."""
    (tmp_path / "data/upload").mkdir(parents=True)
    simulate(70, 50, 6).save(tmp_path / "data/upload/a_raw.fif")
    run(request_in(tmp_path / "data"), ThreadExecutor())
    (tmp_path / "data/work" / RESULT / "0000001.arrow").unlink()
    return tmp_path / "data"


def test_a_job_resumes_in_a_store_that_was_moved(root):
    finished, moved = stamps(root), shutil.move(root, root.with_name("elsewhere"))

    repair = run(request_in(moved), ThreadExecutor())

    assert finished.items() < stamps(moved).items()
    whole = nasion.reconstruct(moved / "upload/a_raw.fif", bad_channels="Fz", check=False)
    assert_array_equal(repair.writable.inst.get_data(), whole.raw.get_data())


@pytest.mark.slow
def test_best_resumes_with_a_calibration(root):
    nasion.calibrate(root / "upload/a_raw.fif").save(root / "upload/a.calibration")
    shutil.rmtree(root / "work")
    request = request_in(root, model="best", calibration="a.calibration")

    first, second = (run(request, ThreadExecutor()).summary for _ in range(2))

    assert second == first and first.calibration


def test_what_is_stored_is_versioned_and_names_the_recording_by_key(root):
    stored = {file.name: file.read_text() for file in (root / "work").iterdir() if file.is_file()}

    assert {name: json.loads(text)["format"] for name, text in stored.items()} == {
        "changes.json": 1,
        "models.json": 1,
        "plan.json": 1,
    }
    assert json.loads(stored["plan.json"])["recording"] == "upload/a_raw.fif"
    assert str(root) not in "".join(stored.values())


@pytest.mark.parametrize("cause", ["code", "decisions", "release"])
@pytest.mark.slow
def test_other_codes_segments_are_thrown_away(root, monkeypatch, cause):
    finished, record = stamps(root), root / "work/plan.json"
    if cause == "code":
        monkeypatch.setattr(resume, "METHOD_VERSION", 0)
    elif cause == "decisions":
        record.write_text(json.dumps(json.loads(record.read_text()) | {"decisions": "other"}))
    else:
        record.rename(record.with_name("plan-0123-4567.pickle"))

    run(request_in(root), ThreadExecutor())

    assert len(stamps(root)) == 2 and finished.items().isdisjoint(stamps(root).items())
    assert not list(root.rglob("*.pickle"))


@pytest.mark.parametrize("name", ["a.fif", "a.fif.gz", "a.edf", "a.csv"])
def test_a_reader_for_actors_is_small_and_reads_the_same(raw, tmp_path, name):
    (path := tmp_path / "upload" / name).parent.mkdir()
    if name.endswith(".csv"):
        table = np.c_[raw.times, raw.get_data().T * 1e6]
        np.savetxt(path, table, "%.8f", ",", header=",".join(["time", *raw.ch_names]), comments="")
    else:
        (raw.export if name.endswith(".edf") else raw.save)(path)
    request = request_in(tmp_path, name, add_channels="Oz", exclude="F3")
    expected = request.recording.read(100, 5000)

    sent = pickle.dumps(request.reader())
    del request

    assert len(sent) < 2000
    assert_array_equal(pickle.loads(sent).read(100, 5000), expected)
    assert np.isnan(expected[-1]).all()


@pytest.mark.parametrize("is_short", [True, False])
def test_only_a_short_recording_is_read_once(raw, tmp_path, monkeypatch, is_short):
    raw.save(path := tmp_path / "a_raw.fif")
    monkeypatch.setattr("nasion.jobs.request.MAX_LOADED_VALUES", raw._data.size - (not is_short))
    request = make_request("reconstruct", path, "auto", {})

    request.reader().read(0, 100)[:] = np.nan  # as a job marks what it has read

    assert (request.reader() is not request.recording) == is_short
    assert_array_equal(request.reader().read(50, 900), request.recording.read(50, 900))


def test_best_loads_each_models_weights_once(checkpoints, monkeypatch):
    loaded, real = [], runner.Runner
    monkeypatch.setattr(runner, "Runner", lambda *args: loaded.append(args) or real(*args))
    monkeypatch.setattr(ThreadExecutor, "_runners", {})
    catalog = nasion.jobs.Catalog({f"{k}-tiny": str(v) for k, v in checkpoints.items()})
    options = RepairOptions(model="best", bad_channels=["Fz"], steps=1)
    source = nasion.jobs.Given(simulate(15, 64, 6))

    repair = run(Request("reconstruct", source, options, catalog=catalog), ThreadExecutor())

    assert len(repair.summary.check.scores) == 4
    assert len(loaded) == 2
