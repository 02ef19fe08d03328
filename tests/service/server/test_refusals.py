"""Bad requests get a problem document that names the cause, and leave nothing behind."""

import socket
import subprocess
import sys
from urllib.parse import urlsplit

import mne
import numpy as np
import pytest

from nasion import InputError
from past_limits import PAST_LIMITS
from processes import capped, titled
from waiting import eventually


@pytest.fixture
def refused(server):
    """Check a reply, and that the server has stored nothing for it."""

    def stored():
        return sorted(server.data_dir.glob("uploads/*"))

    before = stored()

    def check(reply, status, words):
        assert (reply.status_code, reply.json()["status"]) == (status, status)
        assert reply.headers["content-type"] == "application/problem+json"
        assert words in reply.json()["detail"]
        assert str(server.data_dir) not in reply.text
        assert stored() == before
        assert not list(server.data_dir.glob("incoming/*"))

    return check


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"bad_channels": "Czz"}, "Did you mean 'Cz'"),
        ({"bad_chanels": "Cz"}, "Did you mean 'bad_channels'"),
        ({"bad_spans": "40-41"}, "30"),
        ({"bad_spans": "soon"}, "10-12.5"),
        ({"model": "krigin"}, "Did you mean 'kriging'"),
        ({"kind": "embedd"}, "Did you mean 'embed'"),
        ({"mode": "denoise"}, "needs a ZUNA model"),
        ({"steps": 1001}, "--max-steps"),
        ({"channel_delays": "Czz:3"}, "Czz"),
        ({"upload": "0" * 32}, "or else"),
    ],
)
def test_bad_options(post, refused, fif, fields, words):
    refused(post(fif, **fields), 422, words)


@pytest.mark.parametrize("name", PAST_LIMITS)
def test_each_limit_refuses_within_500_mb_and_ten_cpu_seconds(
    server, post, refused, tmp_path, name
):
    flag, make = PAST_LIMITS[name]
    path, options = make(tmp_path)

    with capped(titled(server.process.pid, "CpuWorker"), megabytes=500, cpu_seconds=10):
        reply = post(path, **options)

    refused(reply, 413 if path.suffix == ".zip" else 422, flag)


def test_a_client_cannot_raise_a_limit(post, refused, fif):
    refused(post(fif, max_hours=1000), 422, "Unknown option 'max_hours'")


@pytest.mark.parametrize("keep", [0, 100, 200_000])
def test_empty_and_truncated_files(post, refused, fif, keep):
    fif.write_bytes(fif.read_bytes()[:keep])

    refused(post(fif), 422, fif.name)


def test_recordings_with_nothing_to_work_on(post, refused, tmp_path):
    for kind, words in (("misc", "EEG"), ("eeg", "position")):
        info = mne.create_info(["w", "x", "y", "z"], 100, kind)
        mne.io.RawArray(np.ones((4, 500)), info).save(path := tmp_path / f"{kind}_raw.fif")

        refused(post(path), 422, words)


def test_no_request_names_a_path_on_the_server(post, http, refused, fif, checkpoints, tmp_path):
    mne.io.read_raw(fif).get_montage().save(positions := tmp_path / "cap-dig.fif")

    refused(post(fif, model=checkpoints["zuna1"]), 422, "Unknown model")
    refused(post(fif, montage=positions), 422, "montage")
    refused(post(fif, mask=positions), 422, "mask")
    refused(post(upload=f"../../../{tmp_path}"), 404, "no such upload")
    refused(http.post("/jobs", files={"file": ("..", b"x")}), 422, "name")
    outside = tmp_path / "written_raw.fif"
    reply = http.post("/jobs", files={"file": (str(outside), fif.read_bytes())})
    assert (reply.json()["filename"], outside.exists()) == (outside.name, False)


def test_requests_that_are_not_forms(http, refused):
    multipart = {"content-type": "multipart/form-data; boundary=b"}
    unfinished = b'--b\r\nContent-Disposition: form-data; name="file"; filename="a.fif"\r\n\r\nabc'

    refused(http.post("/jobs", json={}), 415, "curl -F")
    refused(http.post("/jobs", content=unfinished, headers=multipart), 400, "last boundary")
    refused(http.post("/jobs", files={"file": (None, "a.fif")}), 422, "file=@")
    refused(http.post("/jobs", files={"bad_spans": (None, "1-2," * 1_100_000)}), 413, "4 MB")


def test_an_upload_that_is_cut_off_leaves_no_job_and_no_file(server, http):
    address, newest = urlsplit(server.url), http.get("/jobs", params={"limit": 1}).json()["next"]
    with socket.create_connection((address.hostname, address.port)) as connection:
        connection.sendall(
            b"POST /jobs HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9000000\r\n"
            b"Content-Type: multipart/form-data; boundary=b\r\n\r\n--b\r\n"
            b'Content-Disposition: form-data; name="file"; filename="a.fif"\r\n\r\n' + bytes(10**6)
        )
        eventually(lambda: [f for f in server.data_dir.glob("incoming/*/*") if f.stat().st_size])

    eventually(lambda: not list(server.data_dir.glob("incoming/*")))
    assert http.get("/jobs", params={"limit": 1}).json()["next"] == newest


def test_another_sites_page_cannot_drive_a_server_with_no_token(server, http, post, refused, fif):
    refused(post(fif, headers={"Origin": "https://other.example"}), 403, "other sites")
    refused(post(fif, headers={"Origin": "http://localhost:1"}), 403, "other sites")
    refused(http.get("/jobs", headers={"Host": "rebound.example"}), 403, "localhost")
    assert http.get("/jobs", headers={"Origin": server.url}).status_code == 200


def test_the_client_raises_the_servers_words(client, fif):
    with pytest.raises(InputError, match="Did you mean 'Cz'"):
        client.submit(fif, bad_channels=["Czz"])


def test_schemathesis_finds_no_server_error_and_no_reply_outside_the_schema(server, tmp_path):
    checks = "not_a_server_error,status_code_conformance,content_type_conformance,"
    checks += "response_schema_conformance"
    flags = [f"--checks={checks}", "--max-examples=15", "--seed=1", "--phases=examples,fuzzing"]
    flags += ["--suppress-health-check=all", "--generation-database=none"]
    flags += ["--exclude-path=/nodes"]  # each examination takes seconds
    command = [sys.executable, "-m", "schemathesis.cli", "run", f"{server.url}/openapi.json"]

    run = subprocess.run([*command, *flags], cwd=tmp_path, capture_output=True, text=True)

    assert run.returncode == 0, run.stdout + run.stderr
    assert "passed" in run.stdout
