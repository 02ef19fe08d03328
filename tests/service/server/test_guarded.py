"""A server with a token, low limits, a short retention and, where one can be made, a small disk."""

import gzip
import os
import socket
import subprocess
from urllib.parse import urlsplit

import httpx
import pytest

from nasion.recording.simulation import simulate
from nasion_service import Client, JobFailedError, ServiceError
from nasion_service.launch import ServerProcess
from waiting import eventually

TOKEN = "a-token-for-tests"
RETENTION_SECONDS = 8
LIMITS = {"upload-mb": 8, "channels": 20, "sfreq": 600, "hours": 0.2, "spans": 30, "queue": 2}


@pytest.fixture(scope="module")
def disk(tmp_path_factory):
    folder = tmp_path_factory.mktemp("disk")
    mount = ["mount", "-t", "tmpfs", "-o", "size=40m", "tmpfs", folder]
    mounted = subprocess.run(mount, capture_output=True).returncode == 0
    yield folder
    if mounted:
        subprocess.run(["umount", "--lazy", folder], check=True)


@pytest.fixture(scope="module")
def guarded(disk, tmp_path_factory, checkpoints):
    flags = [f"--max-{name}={value}" for name, value in LIMITS.items()]
    flags += ["--no-dashboard", "--cpu-actors=1", "--min-free-mb=0", "--wait-for-gpu"]
    flags += [f"--model=tiny={checkpoints['zuna1.1']}"]
    settings = {"NASION_TOKEN": TOKEN, "NASION_RETENTION_DAYS": str(RETENTION_SECONDS / 86400)}
    log = tmp_path_factory.mktemp("guarded") / "log"
    with ServerProcess(disk / "data", log, *flags, env=os.environ | settings) as running:
        yield running


@pytest.fixture
def http(guarded):
    headers = {"Authorization": f"Bearer {TOKEN}"}
    with httpx.Client(base_url=guarded.url, headers=headers, timeout=120) as session:
        yield session


@pytest.fixture
def client(guarded):
    with Client(guarded.url, TOKEN) as session:
        yield session


def first_line_of_reply(server, headers):
    """Send a request's head and none of its body."""
    address = urlsplit(server.url)
    with socket.create_connection((address.hostname, address.port), timeout=30) as connection:
        head = "POST /jobs HTTP/1.1\r\nHost: x\r\nContent-Type: multipart/form-data; boundary=b\r\n"
        connection.sendall(f"{head}{headers}\r\n\r\n".encode())
        return connection.makefile().readline()


@pytest.mark.slow
def test_the_token_guards_every_route_but_health_and_pages(guarded, http):
    with httpx.Client(base_url=guarded.url, headers={"Authorization": "Bearer wrong"}) as stranger:
        paths = stranger.get("/openapi.json").json()["paths"]
        answers = {
            path: stranger.request(method, path.replace("{id}", "0")).status_code
            for path, methods in paths.items()
            for method in methods
        }
        assert stranger.get("/docs").status_code == 200

    assert {path for path, status in answers.items() if status != 401} == {"/health", "/ready"}
    assert http.get("/jobs", headers={"Host": "lab.example"}).status_code == 200
    with Client(guarded.url, "wrong") as client, pytest.raises(ServiceError, match="token"):
        client.models()


@pytest.mark.slow
def test_the_token_and_the_size_are_checked_before_an_upload_is_read(guarded):
    authorised = f"Authorization: Bearer {TOKEN}\r\n"

    assert " 401 " in first_line_of_reply(guarded, "Content-Length: 1000")
    assert " 413 " in first_line_of_reply(guarded, f"{authorised}Content-Length: 8000001")


@pytest.mark.slow
def test_size_is_limited_without_a_length_and_once_decompressed(http, post, tmp_path):
    head = b'--b\r\nContent-Disposition: form-data; name="file"; filename="a.fif"\r\n\r\n'
    multipart = {"content-type": "multipart/form-data; boundary=b"}
    (bomb := tmp_path / "a_raw.fif.gz").write_bytes(gzip.compress(bytes(9_000_000)))

    chunked = http.post("/jobs", content=iter([head, bytes(9_000_000)]), headers=multipart)

    assert (chunked.status_code, post(bomb).status_code) == (413, 413)


@pytest.mark.parametrize(
    ("shape", "fields", "flag"),
    [
        ((2, 100, 21), {}, "--max-channels"),
        ((2, 601, 8), {}, "--max-sfreq"),
        ((721, 100, 4), {}, "--max-hours"),
        ((9, 100, 8), {"bad_spans": "1-2,3-4,5-6,7-8"}, "--max-spans"),
    ],
)
@pytest.mark.slow
def test_a_recording_past_a_limit_is_refused_by_name(post, tmp_path, shape, fields, flag):
    simulate(*shape).save(path := tmp_path / "a_raw.fif")

    reply = post(path, **fields)

    assert (reply.status_code, flag in reply.json()["detail"]) == (422, True)


@pytest.mark.slow
def test_a_full_queue_says_when_to_come_back(post, client, fif):
    waiting_for_a_gpu = [post(fif, model="tiny").json() for _ in range(LIMITS["queue"])]

    reply = post(fif)

    assert (reply.status_code, reply.headers["retry-after"]) == (429, "5")
    for job in waiting_for_a_gpu:
        client.delete(job)
    assert client.wait(post(fif, check=False).json())


@pytest.mark.slow
def test_a_full_disk_gives_a_clear_error_and_harms_nothing(disk, http, post, client, fif):
    if not disk.is_mount():
        pytest.skip("needs the right to mount a small disk")
    earlier = client.wait(client.submit(fif, check=False))
    result = http.get(earlier["urls"]["result"]).content
    room = os.statvfs(disk).f_bavail * os.statvfs(disk).f_frsize
    (disk / "filler").write_bytes(bytes(room - 400_000))

    refused = post(fif)
    with pytest.raises(JobFailedError, match="disk is full"):
        client.wait(post(upload=earlier["upload"], bad_channels="Cz", check=False).json())

    assert (refused.status_code, "disk is full" in refused.json()["detail"]) == (507, True)
    assert http.get(earlier["urls"]["result"]).content == result
    (disk / "filler").unlink()
    assert client.wait(client.submit(fif, bad_channels="Cz", check=False))


@pytest.mark.slow
def test_old_jobs_expire_with_their_files(guarded, http, client, fif):
    job = client.wait(client.submit(fif, check=False))

    eventually(lambda: http.get(job["urls"]["self"]).status_code == 404)

    eventually(lambda: not list(guarded.data_dir.glob(f"*/{job['upload']}")))
    assert not list(guarded.data_dir.glob(f"*/{job['id']}"))
