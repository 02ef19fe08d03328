"""Recordings that the server reads where they lie."""

import os
import zipfile

import httpx
import mne
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import nasion
from nasion_service import Client, ServiceError
from nasion_service.cli import main
from nasion_service.server.problems import NoSuchSource
from nasion_service.server.settings import Settings
from nasion_service.server.sources import entries, point_at, recordings, require_usable
from study_kit import FLAGS, QUICK, assert_same_outputs, column, dataset_of, folder_of

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


@pytest.fixture
def lab(server, tmp_path):
    """A new folder of the source `lab`."""
    (folder := server.data_dir.with_name("lab") / tmp_path.name).mkdir()
    return folder


@pytest.fixture
def client(server):
    with Client(server.url) as connected:
        yield connected


def state(folder):
    return {x: (x.lstat().st_mtime_ns, x.lstat().st_ctime_ns) for x in [folder, *folder.rglob("*")]}


def post(server, route="/jobs", **fields):
    form = {name: (None, text) for name, text in fields.items()}
    return httpx.post(server.url + route, files=form, timeout=60)


@pytest.mark.parametrize("name", ["a.edf", "b.vhdr", "c_raw.fif.gz", "d.zip"])
def test_a_job_copies_nothing_and_writes_nothing_there(server, client, lab, tmp_path, name):
    folder_of(lab, "a.edf", "b.vhdr", "c_raw.fif")
    mne.io.read_raw(lab / "c_raw.fif").save(lab / "c_raw.fif.gz")
    with zipfile.ZipFile(lab / "d.zip", "w") as packed:
        packed.write(lab / "a.edf", "a.edf")
    before, options = state(lab), QUICK | {"bad_channels": "F3"}

    job = client.wait(client.submit(f"source:lab/{lab.name}/{name}", **options))

    assert (job["source"], job["filename"]) == (f"lab/{lab.name}/{name}", name)
    expected = nasion.reconstruct(lab / name, **options).raw.get_data()
    assert_allclose(client.result(job).get_data(), expected, atol=1e-10)
    kept = (server.data_dir / "uploads" / job["upload"]).rglob("*")
    assert [path.name for path in kept if path.is_file()] == ["pointer.json"]
    client.delete(job)
    assert state(lab) == before


def test_the_listing_comes_in_pages_and_shows_nothing_outside(server, client, lab, tmp_path):
    folder_of(lab, "a #1.edf", "b/c.edf", ".hidden.edf")
    (lab / "notes.md").write_text("Nothing unusual.")
    (lab / "away").symlink_to(tmp_path), (lab / "link.edf").symlink_to(lab / "b/c.edf")

    url, pages = f"/sources/lab/{lab.name}?limit=1", []
    while url:
        pages.append(httpx.get(server.url + url).json())
        url = pages[-1]["next"]

    assert [
        (x["name"], x["folder"], x["recording"]) for page in pages for x in page["entries"]
    ] == [
        ("a #1.edf", False, True),
        ("b", True, False),
        ("link.edf", False, True),
        ("notes.md", False, False),
    ]
    assert len(pages) == 4 and httpx.get(f"{server.url}/sources").json() == {"sources": ["lab"]}
    assert [x["source"] for x in client.browse(f"lab/{lab.name}/b")] == [f"lab/{lab.name}/b/c.edf"]
    statuses = {"none": 404, "lab/none": 404, f"lab/{lab.name}/away": 422, "lab/%2E%2E": 422}
    assert {x: httpx.get(f"{server.url}/sources/{x}").status_code for x in statuses} == statuses


def test_no_path_link_or_header_leads_outside(server, client, lab, tmp_path):
    outside = folder_of(tmp_path, "secret.edf", "secret.vhdr")
    folder_of(lab, "header.vhdr", "samples.vhdr", "table.edf", "fine.edf")
    header = (lab / "header.vhdr").read_text("utf-8")
    (lab / "header.vhdr").write_text(header.replace("=header.eeg", f"={outside}/secret.eeg"))
    with zipfile.ZipFile(lab / "packed.zip", "w") as packed:
        for name in ("header.vhdr", "header.vmrk", "header.eeg"):
            packed.write(lab / name, name)
    run = "sub-01/eeg/sub-01_task-rest"
    dataset_of(lab / "bids", {"sub-01_task-rest": []})
    (outside / "secret.tsv").write_text("name\nsecret\n")
    links = {"link.edf": "secret.edf", "away": ".", "samples.eeg": "secret.eeg"}
    links |= {"table_repairs.tsv": "secret.tsv", f"bids/{run}_channels.tsv": "secret.tsv"}
    for name, end in links.items():
        (lab / name).unlink(missing_ok=True)
        (lab / name).symlink_to(outside / end)
    paths = ["link.edf", "away/secret.edf", "away/none.edf", "header.vhdr", "samples.vhdr"]
    paths += ["packed.zip", "table.edf", f"bids/{run}_eeg.edf"]

    for path in paths:
        reply = post(server, source=f"lab/{lab.name}/{path}")
        assert (reply.status_code, "outside its source" in reply.text) == (422, True), path
    for path in (os.path.relpath(outside / "secret.edf", lab), f"{outside}/secret.edf", "a\\..\\b"):
        assert "no path within a source" in post(server, source=f"lab/{lab.name}/{path}").text
    reply = post(server, source=f"lab/{lab.name}/fine.edf", mask=str(outside / "secret.edf"))
    assert reply.status_code == 422 and "no file" in reply.text
    found = client.recordings([f"lab/{lab.name}"])
    assert "secret" not in str(found) and str(lab.parent) not in str(found)


def test_a_file_that_has_changed_since_its_job_is_said_to_have(server, client, lab, tmp_path):
    spelling = f"source:lab/{folder_of(lab, 'a.vhdr').name}/a.vhdr"
    job = client.wait(client.submit(spelling, bad_channels="Fz", **QUICK))
    outline = f"{server.url}/ui/uploads/{job['upload']}"
    assert httpx.get(outline, timeout=60).json()["name"] == "a.vhdr"

    (lab / "a.eeg").write_bytes((lab / "a.eeg").read_bytes()[::-1])

    said = f"lab/{lab.name}/a.eeg has changed"
    assert said in client.job(job)["warnings"][-1] and said in httpx.get(outline).text
    assert client.download(job, tmp_path)[0].suffix == ".vhdr"  # which it made before the change
    with pytest.raises(ServiceError, match=said):
        client.result(job)
    assert post(server, upload=job["upload"]).status_code == 409


def test_the_page_opens_a_recording_and_options_bring_their_own_files(server, client, lab):
    source = f"lab/{folder_of(lab, 'a.edf').name}/a.edf"
    upload = post(server, "/uploads", source=source).json()["id"]
    copy = post(server, f"/ui/uploads/{upload}/copy", without="[]").json()["id"]

    assert post(server, upload=copy, model="spline").json()["source"] == source
    (mask := mne.io.read_raw(lab / "a.edf").get_data() > 1)[2, 100:200] = True
    job = client.wait(client.submit(f"source:{source}", mask=mask, **QUICK))
    assert job["summary"]["rebuilt"][0]["spans"] == [[100, 200]]


@pytest.mark.parametrize("ending", [".edf", ".vhdr"])
def test_a_bids_run_from_a_source_comes_back_as_its_own_file(client, lab, tmp_path, ending):
    root = dataset_of(lab / "bids", {"sub-01_task-rest": ["F4"]}, ending=ending)
    events = "onset\tduration\ttrial_type\tchannel\n1\t1\tBAD_pop\tFz\n"
    (root / "task-rest_events.tsv").write_text(events)

    nasion.reconstruct_study(f"source:lab/{lab.name}/bids", tmp_path, server=client, **QUICK)

    nasion.reconstruct_study(root, tmp_path / "here", **QUICK)
    name = f"sub-01/eeg/sub-01_task-rest_desc-nasion_eeg{ending}"
    there, here = (mne.io.read_raw(folder / name) for folder in (tmp_path, tmp_path / "here"))
    assert_array_equal(there.get_data(), here.get_data())
    assert list(there.annotations.description) == list(here.annotations.description)


def test_a_study_runs_from_a_source_and_skips_what_is_up_to_date(server, lab, tmp_path):
    folder_of(lab / "plain", "a.edf", "deep/b_raw.fif")
    root = dataset_of(lab / "bids", {"sub-01_task-rest": ["F4"]})

    def run(name, *flags):
        source, out = f"source:lab/{lab.name}/{name}", tmp_path / name
        main(["reconstruct", source, "-o", str(out), f"--server={server.url}", *FLAGS, *flags])
        return out

    nasion.reconstruct_study(lab / "plain", tmp_path / "here", **QUICK)
    assert_same_outputs(tmp_path / "here", run("plain"))
    folder_of(lab / "plain", "a.edf")
    assert column(run("plain")) == {"a.edf": "done", "deep/b_raw.fif": "skipped"}
    assert list(column(run("bids", "--shard=1/1"), "rebuilt_channels").values()) == ["F4"]
    [table] = root.rglob("*_channels.tsv")
    table.write_text(table.read_text("utf-8").replace("bad", "good"), "utf-8")
    assert list(column(run("bids", "--shard=1/1"), "rebuilt_channels").values()) == [""]
    with (
        Client(server.url) as client,
        pytest.raises(nasion.InputError, match="overwrite the input"),
    ):
        source = f"source:lab/{lab.name}/plain"
        nasion.reconstruct_study(source, lab / "plain", server=client, overwrite=True)


def test_what_is_no_file_holds_up_no_request_and_hides_no_other(tmp_path):
    roots = {"lab": str(folder_of(tmp_path, "a.edf"))}
    (tmp_path / "circle.edf").symlink_to("circle.edf"), os.mkfifo(tmp_path / "pipe.edf")

    assert [one.name for one in entries("lab", roots, "", 10)] == ["a.edf"]
    assert [one.name for one in recordings(["lab"], roots, None, False).recordings] == ["a.edf"]
    for name in ("circle.edf", "pipe.edf", "x" * 300):
        with pytest.raises(NoSuchSource):
            point_at(f"lab/{name}", roots, "0" * 32)
    with pytest.raises(NoSuchSource):
        recordings(["lab/" + "x" * 300], roots, None, False)


def test_a_relative_source_means_the_same_folder_on_every_node(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    settings = Settings(source="a=eeg,b=s3://lab/eeg")

    assert settings.source == {"a": str(tmp_path / "eeg"), "b": "s3://lab/eeg"}


@pytest.mark.parametrize(
    ("root", "words"),
    [("none", "no folder"), (".", "overlaps"), ("data/jobs", "overlaps"), ("bids/sub-01", "top")],
)
def test_a_source_that_would_not_do_stops_the_start(tmp_path, root, words):
    (tmp_path / "data/jobs").mkdir(parents=True)
    dataset_of(tmp_path / "bids", {"sub-01_task-rest": []})

    with pytest.raises(nasion.InputError, match=words):
        require_usable({"lab": str(tmp_path / root)}, tmp_path / "data", None)
