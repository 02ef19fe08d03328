"""Run `nasion serve` as a child process, for the demo, the tests and the benchmarks."""

import re
import signal
import subprocess
import sys
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Self

import httpx

STARTUP_SECONDS = 180


class ServerProcess:
    """A server on a free port, whose output goes to `log`."""

    def __init__(
        self, data_dir: Path, log: Path, *flags: str, env: Mapping[str, str] | None = None
    ) -> None:
        self.data_dir, self.log = data_dir, log
        command = ["-m", "nasion_service", "serve", "--port=0", f"--data-dir={data_dir}", *flags]
        with log.open("wb") as output:
            self.process = subprocess.Popen(
                [sys.executable, *command], stdout=output, stderr=output, env=env
            )

    def __enter__(self) -> Self:
        try:
            self._wait_until_ready()
        except BaseException:
            self.stop()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def stop(self) -> int:
        self.process.send_signal(signal.SIGTERM)
        try:
            return self.process.wait(60)
        finally:
            self.process.kill()

    def _wait_until_ready(self) -> None:
        deadline = time.monotonic() + STARTUP_SECONDS
        while self.process.poll() is None and time.monotonic() < deadline:
            if printed := re.search(r"nasion: +(http\S+)\n", self.log.read_text()):
                self.url = printed[1]
                if httpx.get(f"{self.url}/ready", timeout=STARTUP_SECONDS).is_success:
                    return
            time.sleep(0.1)
        raise OSError(f"The server did not start:\n{self.log.read_text()}")
