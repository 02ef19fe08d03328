"""A stored file over HTTP, with no server."""

import email

import pytest
from fastapi import FastAPI
from fastapi.testclient import TestClient

from nasion.store import FolderStore, Stored
from nasion_service.server.routes.results import Download

CONTENT = bytes(range(256))


@pytest.fixture
def file(tmp_path):
    with (file := Stored(FolderStore(tmp_path), "result/a.fif")).put() as draft:
        draft.write_bytes(CONTENT)
    return file


def get(file, meanwhile=lambda: None, **headers):
    def route():
        reply = Download(file, "é.fif", "application/octet-stream")
        meanwhile()
        return reply

    (app := FastAPI()).get("/")(route)
    return TestClient(app).get("/", headers={k.replace("_", "-"): v for k, v in headers.items()})


@pytest.mark.parametrize(
    ("asked", "part"),
    [("10-19", CONTENT[10:20]), ("250-", CONTENT[250:]), ("-3", CONTENT[-3:]), ("0-999", CONTENT)],
)
def test_a_range_gives_its_bytes(file, asked, part):
    reply = get(file, range=f"bytes={asked}")

    assert (reply.status_code, reply.content) == (206, part)
    assert reply.headers["content-range"] == f"bytes {part[0]}-{part[-1]}/256"


def test_several_ranges_come_as_parts(file):
    reply = get(file, range="bytes=65-66, 97-99")

    head = f"Content-Type: {reply.headers['content-type']}\r\n\r\n".encode()
    parts = email.message_from_bytes(head + reply.content).get_payload()
    assert [part.get_payload() for part in parts] == ["AB", "abc"]


@pytest.mark.parametrize(("asked", "status"), [("256-", 416), ("9-1", 400), ("some", 400)])
def test_a_range_that_is_not_in_the_file_is_refused(file, asked, status):
    assert get(file, range=f"bytes={asked}").status_code == status


def test_a_range_of_another_version_gives_the_whole_file(file):
    tag = get(file).headers["etag"]

    assert get(file, range="bytes=0-0", if_range=tag).content == CONTENT[:1]
    assert get(file, range="bytes=0-0", if_range='"older"').content == CONTENT


def test_a_download_that_races_a_delete_is_whole_or_a_404(file):
    during, after = get(file, meanwhile=file.delete), get(file)

    assert (during.status_code, during.content, after.status_code) == (200, CONTENT, 404)
