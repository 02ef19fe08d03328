"""A log line from another thread must not land inside a printed line, such as the address."""

import os
import socket
import subprocess
import sys

from nasion.recording import simulate


def test_an_unbuffered_python_still_writes_whole_lines(tmp_path):
    simulate(3, n_channels=8).save(tmp_path / "a_raw.fif")
    command = [sys.executable, "-m", "nasion_service", "reconstruct", "a_raw.fif", "-o", "out"]
    command += ["--model=spline", "--no-check", "--bad-channels=Fz"]
    env = os.environ | {"PYTHONUNBUFFERED": "1"}
    ours, theirs = socket.socketpair(type=socket.SOCK_DGRAM)  # keeps each write apart

    with ours, theirs:
        subprocess.run(command, cwd=tmp_path, env=env, stdout=theirs, check=True, timeout=120)
        theirs.send(b"\0")
        writes = list(iter(lambda: ours.recv(2**16), b"\0"))

    assert b"Fz" in b"".join(writes)
    assert [text for text in writes if text and not text.endswith(b"\n")] == []
