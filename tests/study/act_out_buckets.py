"""Studies from and to a real S3 server. test_buckets.py runs this file."""

import os
import time
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest
from pyarrow import fs

import nasion
import s3_kit
from nasion.recording import simulate
from nasion.store import bucket, mirror
from nasion_service import Client, ServiceError
from nasion_service.cli import main
from nasion_service.launch import ServerProcess
from study_kit import FLAGS, QUICK, assert_same_outputs, column, dataset_of, files_in, folder_of

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
s3 = s3_kit.s3


@pytest.fixture(autouse=True)
def nothing_is_left_in_the_working_folder(tmp_path_factory, monkeypatch):
    monkeypatch.chdir(folder := tmp_path_factory.mktemp("working"))
    yield
    assert not list(folder.iterdir())


@pytest.fixture
def url(s3):
    yield f"s3://nasion/{uuid.uuid4().hex}"
    s3.fault = lambda method, path: None


def put(url, content):
    with bucket.s3().open_output_stream(url.removeprefix("s3://"), compression=None) as file:
        file.write(content)


def upload(folder, url):
    for name in files_in(folder):
        put(f"{url}/{name}", (folder / name).read_bytes())
    return url


def download(url, folder):
    folder.mkdir()
    fs.copy_files(url.removeprefix("s3://"), str(folder), source_filesystem=bucket.s3())
    return folder


def run(inputs, output, **options):
    return column(nasion.reconstruct_study(inputs, output, **QUICK | options))


def test_every_way_between_folders_and_buckets_gives_the_same_outputs(url, tmp_path):
    study = folder_of(tmp_path / "study", "a_raw.fif", "b b.edf", "deep/c.vhdr", "d.set")
    (raw := simulate(80, 256, 32)).save(study / "split_raw.fif", split_size="2.5MB")
    raw.save(study / "packed_raw.fif.gz")
    nasion.reconstruct(raw, **QUICK).raw.info.save(study / "other-ave.fif")
    (study / "notes.txt").write_text("Nothing unusual.")
    upload(study, f"{url}/in")
    options = {"bad_channels": "F3"}
    here = run(study, tmp_path / "here", **options)

    assert run(f"{url}/in", f"{url}/in/out", **options) == here and len(here) == 6
    assert run(f"{url}/in", tmp_path / "down", **options).items() >= here.items()
    assert run(study, f"{url}/up", **options) == here

    assert_same_outputs(tmp_path / "here", download(f"{url}/in/out", tmp_path / "both"))
    assert_same_outputs(tmp_path / "here", download(f"{url}/up", tmp_path / "up"))
    assert {x for x in files_in(tmp_path / "down") if x[:4] != "out/"} == files_in(
        tmp_path / "here"
    )


def test_what_is_up_to_date_is_not_fetched_and_what_changed_is_made_again(s3, url, tmp_path):
    source = upload(folder_of(tmp_path / "study", "a_raw.fif", "b_raw.fif"), f"{url}/in")
    run(source, out := f"{url}/out")
    asked = []
    s3.fault = lambda method, path: asked.append((method, path))

    assert set(run(source, out).values()) == {"skipped"}

    assert not [path for method, path in asked if method != "HEAD" and path.endswith(".fif")]
    simulate(5, 128, 8).save(tmp_path / "new_raw.fif")
    put(f"{source}/a_raw.fif", (tmp_path / "new_raw.fif").read_bytes())
    assert run(source, out) == {"a_raw.fif": "done", "b_raw.fif": "skipped"}
    assert set(run(source, out, bad_channels="F3").values()) == {"done"}
    bucket.s3().delete_file(f"{out[5:]}/b_raw.fif")
    assert run(source, out, bad_channels="F3") == {"a_raw.fif": "skipped", "b_raw.fif": "done"}


def test_no_object_of_the_users_is_replaced(url, tmp_path):
    source = upload(folder_of(tmp_path / "study", "a.edf", "b.edf", "c.edf"), f"{url}/in")
    put(f"{url}/out/b_channels.tsv", b"mine")
    run(source, out := f"{url}/out")
    put(f"{out}/a.edf", b"edited")
    put(f"{out}/nasion-summary.csv", b"notes")

    table = nasion.reconstruct_study(source, out, bad_channels="F3", **QUICK)

    assert column(table) == {"a.edf": "failed", "b.edf": "failed", "c.edf": "done"}
    assert column(table, "message")["a.edf"].startswith(f"{out}/a.edf is already there")
    kept = download(out, tmp_path / "kept")
    names = ("a.edf", "b_channels.tsv", "nasion-summary.csv")
    assert [(kept / name).read_bytes() for name in names] == [b"edited", b"mine", b"notes"]
    assert set(run(source, out, overwrite=True).values()) == {"done"}
    with pytest.raises(nasion.InputError, match="would overwrite the input"):
        run(source, source, overwrite=True)


def test_subjects_of_a_dataset_add_up_to_its_derivative_even_at_once(url, tmp_path):
    bads = {f"sub-0{n}_task-rest": [name] for n, name in enumerate(["Fz", "F3", "F4"], 1)}
    root = dataset_of(tmp_path / "bids", bads, ending=".vhdr")
    (root / "participants.tsv").write_text("participant_id\nsub-01\nsub-02\nsub-03\n")
    source, out = upload(root, url), f"{url}/derivatives/nasion"
    parts = [
        [f"{source}/sub-01"],
        [f"{source}/sub-02/eeg/sub-02_task-rest_eeg.vhdr"],
        [source, "--participant-label=03"],
    ]

    with ThreadPoolExecutor(3) as pool:
        codes = pool.map(lambda part: main(["reconstruct", *part, "-o", out, *FLAGS]), parts)

    assert list(codes) == [0, 0, 0]
    run(root, here := root / "derivatives/nasion")
    assert_same_outputs(here, download(out, tmp_path / "there"))
    assert set(run(source, out).values()) == {"skipped"}


def test_windows_and_a_named_output_go_to_a_bucket(url, tmp_path):
    source = upload(folder_of(tmp_path / "study", "a_raw.fif", "b_raw.fif"), f"{url}/in")

    assert main(["preprocess", source, "-o", f"{url}/out", "--tail=pad"]) == 0
    assert main(["reconstruct", f"{source}/a_raw.fif", "-o", f"{url}/out/x.edf", *FLAGS]) == 0

    made = download(f"{url}/out", tmp_path / "out")
    assert {"a_raw_epochs.arrow", "b_raw_epochs.arrow", "x.edf"} <= files_in(made)
    assert len(nasion.EpochDataset(made)) == 2


def test_marks_are_found_in_a_bucket_and_followed_there(url, tmp_path):
    raw = simulate(20, 128, 19).apply_function(lambda x: 0 * x, "Pz")
    raw.save(folder_of(tmp_path / "study", "a.edf") / "flat_raw.fif")
    source = upload(tmp_path / "study", f"{url}/in")

    assert main(["detect", source, "-o", f"{url}/found/marks.tsv", "--report"]) == 0

    assert main(["detect", source, "-o", f"{url}/found/marks.tsv"]) == 1
    found = download(f"{url}/found", tmp_path / "found")
    assert files_in(found) == {"marks.tsv", "marks_reports/a.html", "marks_reports/flat_raw.html"}
    table = nasion.reconstruct_study(source, f"{url}/out", marks=found / "marks.tsv", **QUICK)
    assert column(table, "rebuilt_channels")["flat_raw.fif"] == "Pz"


def test_an_upload_that_breaks_leaves_no_half_and_the_next_run_mends_it(s3, url, tmp_path):
    simulate(400, 256, 64).save(source := tmp_path / "long_raw.fif")
    assert source.stat().st_size > 2 * mirror.ONE_REQUEST_BYTES
    s3.fault = lambda method, path: s3_kit.DENIED if "partNumber=2" in path else None

    assert run(source, url) == {"long_raw.fif": "failed"}

    assert not files_in(download(url, tmp_path / "broken"))
    s3.fault = lambda method, path: None
    assert run(source, url) == {"long_raw.fif": "done"}
    assert files_in(download(url, tmp_path / "whole")) == {"long_raw.fif"}


def test_a_server_reads_a_source_in_a_bucket_and_keeps_no_copy(url, tmp_path):
    study = folder_of(tmp_path / "study", "a.edf", "deep/b.vhdr")
    dataset_of(study / "bids", {"sub-01_task-rest": ["F4"]})
    upload(study, f"{url}/lab"), put(f"{url}/secret.edf", (study / "a.edf").read_bytes())
    flags, cache = (
        [f"--source=lab={url}/lab", "--no-dashboard", "--cpu-actors=1"],
        tmp_path / "cache",
    )
    env = os.environ | {"NASION_CACHE_DIR": str(cache)}
    with (
        ServerProcess(tmp_path / "data", tmp_path / "log", *flags, env=env) as server,
        Client(server.url) as client,
    ):
        assert [x["name"] for x in client.browse("lab")] == ["a.edf", "bids", "deep"]
        options = {"server": client, "bad_channels": "F3", **QUICK}
        table = nasion.reconstruct_study("source:lab", f"{url}/out", **options)
        assert sorted(column(table, "rebuilt_channels").values()) == ["F3", "F3", "F3, F4"]
        assert set(run("source:lab", f"{url}/out", **options).values()) == {"skipped"}
        with pytest.raises(nasion.InputError, match="no path within a source"):
            client.submit("source:lab/../secret.edf")

        job = client.wait(client.submit("source:lab/a.edf", **QUICK))
        time.sleep(1)  # S3 counts whole seconds
        put(f"{url}/lab/a.edf", (study / "a.edf").read_bytes())
        assert "lab/a.edf has changed" in client.job(job)["warnings"][-1]
        several = client.wait(client.submit("source:lab/deep/b.vhdr", **QUICK))
        [copy] = cache.glob(f"sources/{several['upload']}@*")
        assert copy.name.endswith(f"@{sum(x.stat().st_size for x in copy.rglob('b.*'))}")
        with pytest.raises(nasion.InputError, match="Czz"):
            client.submit("source:lab/a.edf", bad_channels="Czz")
        with pytest.raises(nasion.InputError):
            client.submit("source:lab/bids/dataset_description.json")
        for stored in client._server.request("GET", "/jobs").json()["jobs"]:
            client.delete(stored)
        assert not [*cache.rglob("*.edf"), *cache.rglob("*.eeg")]
        with pytest.raises(ServiceError, match="There is no 'lab/none"):
            client.submit("source:lab/none.edf")


def test_a_wrong_name_or_keys_that_cannot_write_stop_the_study_at_once(s3, url, tmp_path):
    with pytest.raises(nasion.InputError, match=f"nothing at {url}/in"):
        run(f"{url}/in", tmp_path / "out")
    with pytest.raises(nasion.InputError, match="s3://bucket/prefix, without"):
        run(f"{url}/../in", tmp_path / "out")
    s3.fault = lambda method, path: s3_kit.DENIED if method in ("PUT", "POST") else None
    with pytest.raises(OSError, match="refuses to be written to"):
        run(folder_of(tmp_path / "study", "a_raw.fif"), url)
