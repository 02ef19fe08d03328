"""The client against a scripted server, on a clock that only its own pauses move."""

import subprocess
import sys
from types import SimpleNamespace

import httpx
import pytest

from nasion import InputError
from nasion_service import Client, ServiceError
from nasion_service.client import client

DOWN = httpx.ConnectError("refused")
DONE = {"id": "a", "status": "succeeded"}


def problem(status, **headers):
    headers["content-type"] = "application/problem+json"
    return httpx.Response(status, json={"detail": f"said {status}"}, headers=headers)


def breaking(*chunks, **headers):
    def body():
        yield from chunks
        raise httpx.ReadError("reset")

    return httpx.Response(200, content=body(), headers=headers)


@pytest.fixture
def script(monkeypatch):
    """`replies` are given in order, and the last one for ever. A dict is a JSON reply."""
    script = SimpleNamespace(replies=[], requests=[], pauses=[])

    def answer(_, request):
        request.read()
        script.requests.append(request)
        reply = script.replies.pop(0) if len(script.replies) > 1 else script.replies[0]
        if isinstance(reply, Exception):
            raise reply
        return httpx.Response(200, json=reply) if isinstance(reply, dict) else reply

    clock = SimpleNamespace(sleep=script.pauses.append, monotonic=lambda: sum(script.pauses))
    monkeypatch.setattr(httpx.HTTPTransport, "handle_request", answer)
    monkeypatch.setattr(client, "time", clock)
    return script


@pytest.mark.slow
def test_importing_the_client_loads_nothing_heavy():
    code = "import sys; from nasion_service import Client; Client(); print(*sys.modules)"

    loaded = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())

    assert "httpx" in loaded
    assert not loaded & {"mne", "scipy", "torch", "ray", "fastapi"}


def test_a_server_that_comes_back_is_waited_for_with_growing_pauses(script):
    script.replies = [DOWN, problem(502), problem(503), *[DOWN] * 4, DONE]

    assert Client().job("a") == DONE
    assert script.pauses == [0.25, 0.5, 1, 2, 4, 5, 5]


def test_a_server_that_stays_down_is_given_up_after_the_patience(script):
    script.replies = [DOWN]

    with pytest.raises(ServiceError, match="Is `nasion serve` running"):
        Client(patience=20).job("a")
    assert 20 <= sum(script.pauses) < 25


def test_a_full_queue_is_waited_out_past_the_patience_at_the_servers_pace(script):
    script.replies = [*[problem(429, **{"retry-after": "7"})] * 10, DONE]

    assert Client(patience=10).job("a") == DONE
    assert script.pauses == [7] * 10


@pytest.mark.parametrize(
    ("status", "error"),
    [(413, InputError), (422, InputError), (404, ServiceError), (500, ServiceError)],
)
def test_a_refusal_is_not_tried_again(script, status, error):
    script.replies = [problem(status), DONE]

    with pytest.raises(error, match=f"said {status}"):
        Client().job("a")


def test_models_does_not_wait_for_the_server(script):
    script.replies = [DOWN, DONE]

    with pytest.raises(ServiceError, match="No answer"):
        Client().models()


def test_an_upload_is_sent_again_whole_under_the_same_key(script, tmp_path):
    (path := tmp_path / "a.csv").write_text("Cz,Pz\n1,2\n")
    script.replies = [httpx.ReadError("reset"), DONE]

    Client().submit(path)

    first, second = script.requests
    assert first.headers["idempotency-key"] == second.headers["idempotency-key"]
    assert b"Cz,Pz\n1,2\n" in second.content


def test_a_broken_download_goes_on_where_it_broke_off(script, tmp_path):
    named = {"content-disposition": 'attachment; filename="../x.fif"'}
    script.replies = [DONE, breaking(b"abc"), httpx.Response(206, content=b"def", headers=named)]

    assert Client().download("a", tmp_path) == [tmp_path / "x.fif"]
    assert (tmp_path / "x.fif").read_bytes() == b"abcdef"
    assert script.requests[-1].headers["range"] == "bytes=3-"


def test_a_download_starts_again_where_its_range_is_ignored(script, tmp_path):
    named = {"content-disposition": 'attachment; filename="x.fif"'}
    script.replies = [DONE, breaking(b"abc"), httpx.Response(200, content=b"abcdef", headers=named)]

    [file] = Client().download("a", tmp_path)

    assert file.read_bytes() == b"abcdef"


def test_watching_outlasts_a_broken_connection_and_keep_alives(script):
    events = {"content-type": "text/event-stream"}
    script.replies = [
        breaking(b'data: {"status": "queued"}\n\n: ping\n\n', b'data: {"stat', **events),
        httpx.Response(200, content=b'data: {"status": "failed"}\n\n', headers=events),
    ]

    assert [state["status"] for state in Client().watch("a")] == ["queued", "failed"]
