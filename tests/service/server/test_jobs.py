"""The life of a job, through a real server on real Ray."""

import io
import json
import shutil
import sqlite3
import zipfile
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path

import mne
import numpy as np
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import nasion
from calibration_kit import calibration_of, runs
from nasion.jobs import Catalog, reopen_repair
from nasion.recording.simulation import simulate
from nasion.zuna.inference import matrices
from nasion_service import JobFailedError
from nasion_service.server.folder import open_store
from nasion_service.server.results import JobFiles, main_file
from nasion_service.server.table import MIGRATIONS, JobTable
from processes import titled
from waiting import eventually

WAIT = {"Prefer": "wait=100"}
BENCH = ["eeglab_30", "eegmat_19", "eegmmidb_64", "egi_128", "emotiv_14", "gtec_16", "hypyp_31"]


def test_a_data_folder_of_format_1_opens_whole(server, client, http):
    ended, was_queued = "bf404efb7ec74fe897eb7aca0eec78f5", "1" * 32
    [stored] = server.data_dir.glob(f"jobs/{ended}/result/*")

    [cells] = client.stream(ended)

    assert client.job(ended)["summary"]["message"] == "Rebuilt Fp1 with kriging."
    assert http.get(f"/jobs/{ended}/result").content == stored.read_bytes()
    assert_allclose(cells["samples"][0].as_py(), client.result(ended).get_data("Fp1")[0], 1e-6)
    assert http.get(f"/jobs/{ended}/report").status_code == 200
    assert http.get(f"/jobs/{ended}/result?format=edf").content.startswith(b"0       ")
    assert "Fp1\tEEG" in http.get(f"/jobs/{ended}/channels").text
    assert client.result(was_queued).n_times == 200


def test_a_data_folder_of_format_2_opens_whole(tmp_path):
    root = shutil.copytree(Path(__file__).parents[1] / "released/2", tmp_path / "data")
    table, folder = JobTable(root / "jobs.sqlite"), open_store(root, None)

    [(_, job)] = table.page(10, 2**62, None)

    assert job.summary.message == "Rebuilt 1 span of Fp1 with kriging." and table.listing(job.id)
    files = JobFiles(job, folder, {}, Catalog())
    stored = mne.io.read_raw(main_file(files.first_result()).local())
    again = reopen_repair(files.request())
    assert_allclose(again.inst.get_data(), stored.get_data(), 1e-6)
    table.close()


@pytest.mark.parametrize("format", [3, 4])
def test_a_data_folder_of_format_3_or_4_opens_whole(tmp_path, format):
    root = shutil.copytree(Path(__file__).parents[1] / f"released/{format}", tmp_path / "data")
    table, folder = JobTable(root / "jobs.sqlite"), open_store(root, None)

    [(_, job)] = table.page(10, 2**62, None)

    files = JobFiles(job, folder, {}, Catalog())
    stored, again = main_file(files.first_result()), reopen_repair(files.request())
    assert stored.name == "x_repaired.edf"
    assert table.outcomes() == {job.id: job.summary.verdict or "succeeded"}
    assert_allclose(again.inst.get_data(), mne.io.read_raw(stored.local()).get_data(), atol=1e-8)
    table.close()


@pytest.mark.parametrize(
    ("asked", "ran", "fill"),
    [
        ("zuna1.1", None, "draw"),
        ("best", "own", "draw"),
        ("best", "kriging", "mean"),
        ("spline", None, "mean"),
    ],
)
def test_a_released_zuna_job_was_a_draw(tmp_path, asked, ran, fill):
    path = shutil.copy(Path(__file__).parents[1] / "released/2/jobs.sqlite", tmp_path)
    with closing(sqlite3.connect(path)) as database, database:
        job = json.loads(database.execute("SELECT document FROM jobs").fetchone()[0])
        job["options"] |= {"model": asked, "fill": "mean"}
        job["summary"] = ran and job["summary"] | {"model": ran}
        database.execute("UPDATE jobs SET document = ?", [json.dumps(job)])

    with closing(JobTable(Path(path))) as table:
        assert table.get(job["id"]).options == job["options"] | {"fill": fill}


def test_a_data_folder_of_a_later_format_is_refused(tmp_path):
    with closing(sqlite3.connect(tmp_path / "jobs.sqlite")) as database:
        database.execute(f"PRAGMA user_version = {len(MIGRATIONS) + 1}")

    with pytest.raises(nasion.InputError, match="newer nasion"):
        JobTable(tmp_path / "jobs.sqlite")


def test_one_request_repairs_a_recording(post, http, fif, tmp_path):
    reply = post(fif, bad_channels="Cz, pz", headers=WAIT)

    job = reply.json()
    assert (reply.status_code, reply.headers["location"]) == (201, f"/jobs/{job['id']}")
    assert (job["status"], job["progress"]["done"]) == ("succeeded", job["progress"]["total"])
    assert [cells["channel"] for cells in job["summary"]["rebuilt"]] == ["Cz", "Pz"]
    assert job["created_at"] <= job["started_at"] <= job["finished_at"]
    result = http.get(job["urls"]["result"])
    assert "sub-01_repaired_raw.fif" in result.headers["content-disposition"]
    (path := tmp_path / "out_raw.fif").write_bytes(result.content)
    changed = (mne.io.read_raw(path).get_data() != mne.io.read_raw(fif).get_data()).any(axis=1)
    assert np.array(job["info"]["ch_names"])[changed].tolist() == ["Cz", "Pz"]


@pytest.mark.parametrize("name", BENCH)
def test_real_recordings_come_back_as_in_process(client, shared, name):
    path = shared / f"recordings/bench/{name}ch_raw.fif"
    raw = mne.io.read_raw(path, preload=True)
    raw.info["bads"] = bad = raw.ch_names[3:8:4]
    whole = {"model": "spline", "bad_channels": bad, "check": False}
    span = {"bad_spans": [(4.75, 5.25, bad[0])], "steps": 2, "check": False}
    jobs = [client.submit(path, **whole), client.submit(path, model="zuna1.1-tiny", **span)]

    here = [
        nasion.reconstruct(path, **whole),
        nasion.reconstruct(path, model=shared / "zuna/zuna1.1-tiny", precision="float32", **span),
    ]

    for job, expected in zip(jobs, here, strict=True):
        assert_allclose(client.result(job).get_data(), expected.raw.get_data(), 2e-7, 1e-9)
    assert_allclose(here[0].raw.get_data(), raw.interpolate_bads().get_data(), 2e-7, 1e-10)


def test_the_summary_is_the_one_made_in_process(client, raw):
    options = {"bad_channels": ["C3"], "bad_spans": [(3, 4.5, "O1")], "add_channels": ["Oz"]}

    served = client.wait(client.submit(raw, **options))["summary"]
    here = nasion.reconstruct(raw, **options).summary

    assert served["message"] == here["message"]
    assert served["check"]["scores"]["kriging"] == pytest.approx(
        here["check"]["scores"]["kriging"], 1e-3
    )
    for theirs, ours in zip(served["rebuilt"], here["rebuilt"], strict=True):
        assert theirs["spans"] == ours["spans"]
        assert theirs["expected_uv"] == pytest.approx(ours["expected_uv"], 1e-3)


def test_a_job_with_no_marks_succeeds_unchanged_and_says_so(client, raw):
    job = client.wait(client.submit(raw))

    assert job["summary"]["message"].startswith("Nothing was marked and detect is off")
    assert_array_equal(client.result(job).get_data(), raw.get_data())


def test_best_compares_every_model_that_the_server_has(client):
    job = client.wait(
        client.submit(simulate(10, n_channels=8), model="best", bad_channels="Fz", steps=1)
    )

    check = job["summary"]["check"]
    assert {"kriging", "spline", "zuna1.1-random", "zuna1-random"} <= set(check["scores"])
    errors = {name: score["nmse"] for name, score in check["scores"].items()}
    assert 0.95 * errors[job["summary"]["model"]] <= min(errors.values())


def test_jobs_of_different_montages_share_batches_and_keep_their_latents(
    server, client, http, checkpoints
):
    def shared_batches():
        text = http.get("/metrics").text
        count, alone = (
            float(text.split(f"nasion_batch_jobs_{line} ")[1].split()[0])
            for line in ("count", 'bucket{le="1.0"}')
        )
        return count - alone

    before = shared_batches()
    recordings = [simulate(10, n_channels=count) for count in (5, 8, 11)]
    blocker = client.submit(simulate(10), model="zuna1.1-random", bad_channels="Fz", steps=1000)
    eventually(lambda: titled(server.process.pid, "infer zuna1.1-random"))
    jobs = [client.submit(raw, kind="embed", model="zuna1.1-random") for raw in recordings]
    for job in jobs:
        next(state for state in client.watch(job) if state["progress"]["total"])
    client.wait(client.submit(recordings[0], check=False))  # by now their windows are waiting
    client.cancel(blocker)

    network = nasion.zuna.load(checkpoints["zuna1.1"])
    for job, raw in zip(jobs, recordings, strict=True):
        [epochs], [latents] = nasion.preprocess(raw), client.result(job).to_batches()
        tokens, tok_idx = (np.concatenate(matrices(epochs, c)) for c in ("eeg_tokens", "tok_idx"))
        expected = network.encode(tokens, tok_idx, epochs["s"].to_pylist())
        assert_allclose(np.concatenate(matrices(latents, "latent")), expected, atol=1e-4)
    assert shared_batches() > before


def test_preprocess_needs_no_weights_and_offers_zuna_rs_files(client, http, raw):
    job = client.submit(raw, kind="preprocess", model="zuna1")

    assert client.result(job).equals(nasion.preprocess(raw, model="zuna1").read_all())
    assert b'"eeg_5"' in http.get(job["urls"]["result"], params={"format": "zuna-rs"}).content


def test_weights_that_cannot_be_had_fail_the_job_with_the_way_out(client, http, raw):
    offers = {offer["name"]: offer["available"] for offer in client.models()["models"]}
    if offers["zuna1.1"]:
        pytest.skip("the published weights are on this machine")
    job = client.submit(raw, model="zuna1.1", bad_channels="Cz")

    with pytest.raises(JobFailedError, match=r"--model NAME=FOLDER.*kriging"):
        client.wait(job)
    assert http.get(job["urls"]["result"]).status_code == 409


def test_a_long_job_streams_early_yields_to_a_short_one_and_stops_on_cancel(client, http, raw):
    long = client.submit(
        simulate(600, 128, 6), model="zuna1.1-random", bad_channels="Fz", check=False, fill="draw"
    )

    with http.stream("GET", long["urls"]["stream"]):  # a reader that never reads
        first, second = (batch for batch, _ in zip(client.stream(long), range(2), strict=False))
        client.wait(client.submit(raw, model="zuna1.1-random", bad_spans="1-2:Cz", steps=2))
    state = client.job(long)

    assert [batch["start"].to_pylist() for batch in (first, second)] == [[0], [20 * 128]]
    assert state["status"] == "running"
    assert 2 <= state["progress"]["done"] < state["progress"]["total"]
    assert http.get(long["urls"]["result"]).status_code == 409
    assert client.cancel(long)["status"] == "canceled"
    with pytest.raises(JobFailedError, match="canceled"):
        list(client.stream(long))


def test_the_stream_holds_exactly_the_rebuilt_cells(client, http):
    raw = simulate(130, 128, 8)
    job = client.submit(raw, bad_spans="59-61:Fz,100-101:F3", check=False)

    cells = pa.ipc.open_stream(http.get(job["urls"]["stream"]).content).read_all().to_pylist()

    patched = raw.get_data()
    for run in cells:
        row = raw.ch_names.index(run["channel"])
        patched[row, run["start"] :][: len(run["samples"])] = run["samples"]
    assert [run["start"] for run in cells] == [59 * 128, 60 * 128, 100 * 128]
    assert_array_equal(patched, client.result(job).get_data())


def test_events_follow_the_job_to_its_end(post, http, fif):
    job = post(fif, bad_channels="Cz").json()

    reply = http.get(job["urls"]["events"])

    states = [json.loads(line[5:]) for line in reply.text.splitlines() if line.startswith("data:")]
    assert reply.headers["content-type"].startswith("text/event-stream")
    assert [state["status"] for state in states][-2:] == ["running", "succeeded"]


def test_a_result_comes_in_ranges_and_in_other_formats(post, http, fif):
    url = post(fif, check=False, headers=WAIT).json()["urls"]["result"]
    whole = http.get(url).content

    part = http.get(url, headers={"Range": "bytes=100-199"})
    beyond = http.get(url, headers={"Range": f"bytes={len(whole)}-"})
    edf, several = (http.get(url, params={"format": x}) for x in ("edf", "brainvision"))

    assert (part.status_code, part.content) == (206, whole[100:200])
    assert (beyond.status_code, beyond.json()["status"]) == (416, 416)
    assert edf.content.startswith(b"0       ")
    assert "Cz\tEEG\tµV\tgood" in http.get(edf.links["channels"]["url"]).text
    names = zipfile.ZipFile(io.BytesIO(several.content)).namelist()
    assert [name.rsplit(".")[-1] for name in names] == ["vhdr", "eeg", "vmrk", "tsv"]


def test_a_repeated_key_gives_the_same_job_but_only_for_the_same_request(post, fif):
    key = {"Idempotency-Key": str(fif)}

    first, again, other = (post(fif, headers=key, check=check) for check in (False, False, True))

    assert again.json()["id"] == first.json()["id"]
    assert (other.status_code, "Idempotency-Key" in other.json()["detail"]) == (422, True)


def test_jobs_are_listed_newest_first_in_pages(post, http, fif):
    made = [post(fif, check=False).json()["id"] for _ in range(3)]

    page = http.get("/jobs", params={"limit": 2}).json()
    older = http.get(page["next"]).json()

    assert [job["id"] for job in page["jobs"] + older["jobs"]][:3] == made[::-1]


def test_an_upload_serves_several_jobs_and_goes_with_the_last(server, post, http, tmp_path):
    raw = simulate(600, 128, 6)
    raw.rename_channels({"Fp1": "PrivateName"}).save(path := tmp_path / "private-name_raw.fif")
    upload = http.post("/uploads", files={"file": (path.name, path.read_bytes())}).json()["id"]
    ended = post(upload=upload, check=False, headers=WAIT).json()
    running = post(upload=upload, model="zuna1.1-random", bad_channels="Fz", steps=1000).json()

    assert http.delete(f"/uploads/{upload}").status_code == 409
    assert http.delete(running["urls"]["self"]).status_code == 204
    assert http.get(ended["urls"]["result"]).status_code == 200
    assert http.delete(ended["urls"]["self"]).status_code == 204

    assert http.get(ended["urls"]["self"]).status_code == 404
    for path in [*server.data_dir.rglob("*"), server.log]:
        assert not {upload, ended["id"], running["id"]} & set(path.parts)
        assert not path.is_file() or b"PrivateName" not in path.read_bytes()
    assert "private-name" not in server.log.read_text()


def test_epochs_and_recordings_of_several_files_go_through(client, shared):
    formats = shared / "recordings/formats"

    epochs = client.submit(formats / "fif/participant2-epo.fif", bad_channels="Cz", check=False)
    triplet = client.submit(formats / "brainvision/test.vhdr", bad_channels="Cz", check=False)

    assert client.result(epochs).get_data().shape[:2] == (36, 31)
    assert client.result(triplet).n_times == 7900


def test_metrics_count_the_work(post, http, fif):
    def metric(name):
        lines = http.get("/metrics").text.splitlines()
        return sum(float(line.split()[-1]) for line in lines if line.startswith(name))

    names = ['nasion_jobs{status="failed"}', 'nasion_stage_seconds_count{stage="write"}']
    before = [metric(name) for name in [*names, "nasion_eeg_seconds_total"]]

    post(fif, check=False, headers=WAIT)

    assert metric(names[0]) == before[0]
    assert metric(names[1]) > before[1]
    assert metric("nasion_eeg_seconds_total") >= before[2] + 30
    assert metric('nasion_actors{kind="model"}') == 1


def test_a_name_and_a_date_that_fif_cannot_hold_go_through_the_client(client, raw):
    raw.rename_channels({"Fp1": "Fp1é"}).set_meas_date(datetime(2084, 1, 1, tzinfo=UTC))

    served = client.result(client.submit(raw, bad_channels=["Fp1é"], check=False))

    here = nasion.reconstruct(raw, bad_channels=["Fp1é"], check=False).raw
    assert served.ch_names == here.ch_names and "2084-01-01" in served.info["description"]
    assert served.annotations.ch_names.tolist() == [("Fp1é",)]
    assert_allclose(served.get_data(), here.get_data(), atol=1e-10)


def test_an_uploaded_edf_comes_back_patched_with_its_table(client, shared, tmp_path):
    source, marks = shared / "recordings/cases/sleep_lab.edf", {"bad_spans": "2-3:Cz"}
    job = client.submit(source, **marks)

    served, *_ = client.download(job, tmp_path, "same")

    here = nasion.reconstruct(source, **marks).save(tmp_path / "here.edf")
    assert served.read_bytes() == here.read_bytes()
    assert client.repairs(job).splitlines()[1].split("\t")[1:] == ["", "2.0", "3.0", "rebuilt"]


@pytest.mark.parametrize("name", ["ant/test_CA_208.cnt", "nihon_kohden/MB0400FU.EEG"])
def test_an_amplifiers_own_files_are_repaired_by_upload(client, shared, name):
    source, options = shared / "recordings/cases" / name, {"bad_channels": "Cz", "check": False}

    served = client.result(client.submit(source, **options))

    assert_allclose(served.get_data(), nasion.reconstruct(source, **options).raw.get_data(), 1e-6)


def test_a_calibration_and_a_mask_travel_with_the_recording(client):
    run, mask = runs()[1], np.zeros((19, 20 * 128), bool)
    mask[3, 300:500] = True
    options = {"bad_channels": "Cz", "mask": mask, "calibration": calibration_of()}

    job = client.wait(client.submit(run, **options))

    here = nasion.reconstruct(run, **options)
    assert job["summary"]["calibration"]["weight"] > 0.5
    assert_allclose(client.result(job).get_data(), here.raw.get_data(), atol=1e-9)
