"""SeaweedFS behind a relay that fails on request, for tests in a network of their own."""

import json
import os
import subprocess
import threading
from contextlib import closing, suppress
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import psutil
import pytest

from nasion.store import BucketStore
from waiting import eventually

S3_PORT = 8333
KEYS = {"writer": ["Admin", "Read", "List", "Write"], "reader": ["Read", "List"]}
DOWN, DENIED = (503, "ServiceUnavailable"), (403, "AccessDenied")


class Relay(BaseHTTPRequestHandler):
    """Passes each request on, unless the server's `fault` gives a status and a code for it."""

    def relay(self):
        body = self.body()
        if fault := self.server.fault(self.command, self.path):
            status, headers = fault[0], []
            content = f"<Error><Code>{fault[1]}</Code><Message>No.</Message></Error>".encode()
        else:
            with closing(HTTPConnection("127.0.0.1", S3_PORT)) as s3:
                s3.request(self.command, self.path, body, dict(self.headers))
                reply = s3.getresponse()
                status, headers, content = reply.status, reply.getheaders(), reply.read()
        self.send_response_only(status)
        for name, value in headers:
            if name.lower() != "transfer-encoding":  # the connection's end is the reply's
                self.send_header(name, value)
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else content)

    def body(self):
        if self.headers["Expect"]:
            self.wfile.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        if not self.headers["Transfer-Encoding"]:
            return self.rfile.read(int(self.headers["Content-Length"] or 0))
        chunks, size = [], None
        while size != 0:  # passed on as they came
            size = int(line := self.rfile.readline(), 16)
            chunks += [line, self.rfile.read(size + 2)]
        return b"".join(chunks)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = relay


def weed(folder, *arguments):
    """`folder` stands in for /tmp, where the sockets of another network's weed would lie too.

    The program is opened first, since it may itself be installed under /tmp.
    """
    script = 'exec 3<"$(command -v weed)" && mount --bind "$0" /tmp && exec /proc/self/fd/3 "$@"'
    return ["unshare", "--mount", "sh", "-c", script, folder, *arguments]


def weed_shell(s3, commands):
    shell = weed(s3.folder, "shell")
    subprocess.run(shell, input=commands, text=True, capture_output=True, timeout=60)


@pytest.fixture(scope="module")
def s3(tmp_path_factory):
    interfaces = [name for name, state in psutil.net_if_stats().items() if state.isup]
    assert interfaces == ["lo"], "Run this through `on_loopback`, in a network of its own."
    folder = tmp_path_factory.mktemp("s3")
    identities = [
        {"name": name, "actions": may, "credentials": [{"accessKey": name, "secretKey": "secret"}]}
        for name, may in KEYS.items()
    ]
    (folder / "keys.json").write_text(json.dumps({"identities": identities}))
    server = weed(folder, "server", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-dir=/tmp", "-s3")
    server += ["-s3.config=/tmp/keys.json", "-master.volumeSizeLimitMB=64", "-volume.max=40"]
    with (
        subprocess.Popen(server, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process,
        ThreadingHTTPServer(("127.0.0.1", 0), Relay) as relay,
    ):
        relay.folder = folder
        relay.fault = lambda method, path: None
        relay.handle_error = lambda *_: None
        threading.Thread(target=relay.serve_forever, daemon=True).start()
        os.environ.update(
            AWS_ENDPOINT_URL=f"http://127.0.0.1:{relay.server_port}",
            AWS_ACCESS_KEY_ID="writer",
            AWS_SECRET_ACCESS_KEY="secret",
            AWS_EC2_METADATA_DISABLED="true",
            NASION_CACHE_DIR=str(folder / "cache"),
        )
        try:
            eventually(lambda: is_made(relay, "nasion"))
            yield relay
        finally:
            process.kill()


def is_made(s3, name):
    weed_shell(s3, f"s3.bucket.create -name {name}")
    with suppress(OSError):
        BucketStore(f"s3://{name}/trial").require_bucket()
        with BucketStore(f"s3://{name}/trial").put("trial") as draft:
            draft.write_bytes(b"x" * 100_000)
        return True
    return False
