import gc
import shutil
import time
import weakref
from concurrent.futures import ThreadPoolExecutor
from email.message import Message

import mne
import numpy as np
import pytest
from numpy.testing import assert_allclose

from nasion.options import RepairOptions
from nasion.recording.simulation import simulate
from nasion.store import FolderStore, Stored
from nasion_service import Client
from nasion_service.server.admission import ViewedUpload
from nasion_service.server.views import opened
from waiting import eventually


@pytest.fixture
def client(server):
    with Client(server.url) as session:
        yield session


def tile(http, job, rows, **query):
    """Return the rows that were repaired, the traces' columns, and which of those were rebuilt."""
    url = f"/ui/uploads/{job['upload']}/tile"
    content = http.get(url, params=query | {"job": job["id"]}).raise_for_status().content
    [count] = np.frombuffer(content, "<i4", 1)
    columns = -(-(query["stop"] - query["start"]) // query["step"])
    values = np.frombuffer(content, "<f4", (rows + count) * columns * 2, 4 + 4 * count)
    return (
        np.frombuffer(content, "<i4", count, 4).tolist(),
        values.reshape(-1, columns, 2),
        np.frombuffer(content, bool, offset=4 + 4 * count + values.nbytes).reshape(-1, columns),
    )


def test_a_view_is_the_result_reduced_so_that_a_spike_survives(http, client):
    raw = simulate(130, 128, 6)
    raw._data[1, 12_345] = -900e-6
    options = {"bad_spans": "59-61:F3", "add_channels": "Cz", "channel_delays": "F3:2"}
    job = client.wait(client.submit(raw, check=False, **options))

    _, wide, _ = tile(http, job, 7, start=0, stop=raw.n_times, step=256)
    rows, close, rebuilt = tile(http, job, 7, start=7400, stop=8000, step=1)

    assert np.argwhere(wide[:6] < -800)[:, :2].tolist() == [[1, 12_345 // 256]]
    assert rows == [3, 6]
    assert_allclose(close[:6, :, 0], 1e6 * raw.get_data(start=7400, stop=8000), rtol=1e-6)
    result = client.result(job).get_data(["F3", "Cz"], 7400, 8000)
    assert_allclose(close[7:, :, 0], 1e6 * result, rtol=1e-6)
    assert (7400 + np.flatnonzero(rebuilt[0])).tolist() == list(range(59 * 128, 61 * 128))


def test_a_view_past_the_limits_is_refused(http, tmp_path):
    mne.io.RawArray(np.zeros((4, 2100 * 256)), simulate(1, 256, 4).info).save(
        path := tmp_path / "long_raw.fif"
    )
    id = http.post("/uploads", files={"file": (path.name, path.read_bytes())}).json()["id"]

    for start, stop, step in [(0, 2100 * 256, 4096), (0, 2000, 1), (9, 9, 1), (0, 9, 10**12)]:
        query = {"start": start, "stop": stop, "step": step}
        assert "Ask for up to" in http.get(f"/ui/uploads/{id}/tile", params=query).json()["detail"]
    # In an upload, an option names only the upload's own files.
    (outside := tmp_path / "cap.sfp").write_text("Fp1 -3 8 0\nFp2 3 8 0\nF7 -7 4 0\nF3 -5 5 4\n")
    refusal = http.get(f"/ui/uploads/{id}", params={"montage": str(outside)})
    assert "nor a positions file that came with the recording" in refusal.json()["detail"]
    assert http.delete(f"/uploads/{id}").is_success
    assert http.get(f"/ui/uploads/{id}").status_code == 404


def test_a_look_that_races_a_delete_is_answered_or_a_404(http, tmp_path):
    simulate(60, 128).save(path := tmp_path / "a_raw.fif")
    statuses = set()

    for head_start in (0.005, 0.01, 0.02, 0.04):
        id = http.post("/uploads", files={"file": (path.name, path.read_bytes())}).json()["id"]
        with ThreadPoolExecutor(5) as pool:
            replies = [
                pool.submit(http.get, f"/ui/uploads/{id}{view}")
                for view in ("", "/recordings", "/tile?start=0&stop=9&step=1")
            ]
            replies += [pool.submit(http.post, f"/ui/uploads/{id}/findings", json={}) for _ in "ab"]
            time.sleep(head_start)
            http.delete(f"/uploads/{id}").raise_for_status()
        statuses |= {reply.result().status_code for reply in replies}

    assert statuses - {200} == {404}


@pytest.mark.slow
def test_an_actor_forgets_a_deleted_upload(raw, tmp_path):
    (folder := tmp_path / "upload").mkdir()
    raw.save(folder / "a_raw.fif")
    source = ViewedUpload(Stored(FolderStore(tmp_path), "upload"), RepairOptions(), {})
    recording = weakref.ref(opened(source).request.recording)
    assert opened(source).request.recording is recording()

    shutil.rmtree(folder)

    assert eventually(lambda: (gc.collect(), recording())[1] is None, 20)


def test_the_report_is_made_once_and_goes_with_its_job(http, client, server, tmp_path):
    simulate(10, 128).save(path := tmp_path / "=<b>'é;_raw.fif")
    job = client.wait(client.submit(path, bad_channels="Cz", check=False))

    first = http.get(job["urls"]["report"])

    assert first.headers["content-type"] == "text/html; charset=utf-8"
    (header := Message())["content-disposition"] = first.headers["content-disposition"]
    assert header.get_filename() == "=<b>'é;_raw_report.html"
    assert "<h1>=&lt;b&gt;&#39;é;_raw.fif <span" in first.text
    assert http.get(job["urls"]["report"]).headers["etag"] == first.headers["etag"]
    client.delete(job)
    assert http.get(job["urls"]["report"]).status_code == 404
    assert not list(server.data_dir.glob(f"*/{job['id']}"))


def test_only_a_finished_repair_has_a_report(http, client):
    windows = client.submit(simulate(5), kind="preprocess")
    broken = simulate(5, 128, 4)
    broken._data[:2] = np.nan
    failed = client.submit(broken)
    eventually(lambda: client.job(failed)["status"] == "failed")

    assert "Only a repair has a report" in http.get(f"/jobs/{windows['id']}/report").text
    assert http.get(failed["urls"]["report"]).status_code == 409


def test_the_page_allows_no_other_origin_and_its_routes_are_not_public(http):
    assert http.get("/").headers["content-security-policy"].startswith("default-src 'self';")
    paths = http.get("/openapi.json").json()["paths"]
    assert "/jobs/{id}/report" in paths
    assert not [path for path in paths if path.startswith("/ui")]
