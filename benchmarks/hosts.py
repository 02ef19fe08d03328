"""The compose files' services, each on a host of its own that is made of Linux namespaces.

A host has its own address, name, processes and files, and sees no other's. All lie within one
network that has no way out. Call `Hosts` only in a process that `isolated` has started.
"""

import json
import os
import shutil
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Self, TypeVar

import httpx
import psutil

from benchmarks.loopback import INIT, ISOLATED, NEW_PROCESSES, ON_LOOPBACK

T = TypeVar("T")

ROOT = Path(__file__).parents[1]
PROGRAMS = ("unshare", "nsenter", "ip", "curl", "wget", "docker-compose", "weed")
ADDRESSES = {"head": "10.0.0.1", "cpu": "10.0.0.2", "gpu": "10.0.0.3", "s3": "10.0.0.4"}
API, ENDPOINT = f"http://{ADDRESSES['head']}:8000", f"http://{ADDRESSES['s3']}:8333"
SECRETS = {
    "NASION_TOKEN": "for-the-api",
    "RAY_AUTH_TOKEN": "0123456789abcdef" * 4,
    "NASION_S3_SECRET": "for-the-store",
}
AWS = {
    "AWS_ACCESS_KEY_ID": "nasion",
    "AWS_SECRET_ACCESS_KEY": SECRETS["NASION_S3_SECRET"],
    "AWS_ENDPOINT_URL": ENDPOINT,
    "AWS_EC2_METADATA_DISABLED": "true",
}
# On a host, /mnt is its own folder, and the folder of all hosts is covered.
ENTER = (
    'hostname "$1" && mount --bind "$2/$1" /mnt && mount --bind /mnt/hosts /etc/hosts && '
    'mount -t tmpfs none "$2" && mount -t tmpfs none /dev/shm && cd /mnt && shift 2 && '
)


def missing() -> str | None:
    """Why hosts cannot be made here."""
    if absent := [program for program in PROGRAMS if not shutil.which(program)]:
        return f"needs {', '.join(absent)}"
    probe = subprocess.run([*ISOLATED, "ip", "link", "add", "type", "veth"], capture_output=True)
    return "needs Linux namespaces and veth" if probe.returncode else None


def isolated(*arguments: str | Path) -> list[str | Path]:
    """The command that runs Python with these arguments in a network of its own."""
    paths = [
        str(ROOT),
        str(ROOT / "tests"),
        *filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep)),
    ]
    variables = SECRETS | AWS | {"PYTHONPATH": os.pathsep.join(paths)}
    variables["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    env = ["env", *(f"{name}={value}" for name, value in variables.items())]
    return [*ON_LOOPBACK, *env, sys.executable, *arguments]


def until(condition: Callable[[], T], seconds: float = 240) -> T:
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError("It never happened.")
        time.sleep(0.2)
    return value


class Hosts:
    """`dot_env` stands for the file `.env`. A service that ends by itself is started again."""

    def __init__(self, folder: Path, dot_env: Mapping[str, str]) -> None:
        self.folder, self._dot_env = folder, {"NASION_HEAD": ADDRESSES["head"], **dot_env}
        files = ["-f", "docker-compose.yml", "-f", "deploy/compose.s3.yml", "--profile=cpu"]
        printed = subprocess.check_output(
            ["docker-compose", "--env-file=/dev/null", *files, "config", "--format=json"],
            cwd=ROOT,
            env=os.environ | self._dot_env,
        )
        self.services = json.loads(printed)["services"]
        self._running: dict[str, subprocess.Popen[bytes]] = {}
        self._lock = threading.RLock()
        _run("mount -t tmpfs none /run")
        _run("ip link add lan type bridge", "ip addr add 10.0.0.254/24 dev lan")
        _run("ip link set lan up")
        for name, address in ADDRESSES.items():
            _run(
                f"ip netns add {name}",
                f"ip link add to-{name} type veth peer name eth0 netns {name}",
                f"ip link set to-{name} master lan up",
                f"nsenter --net=/run/netns/{name} ip addr add {address}/24 dev eth0",
                f"nsenter --net=/run/netns/{name} ip link set eth0 up",
                f"nsenter --net=/run/netns/{name} ip link set lo up",
            )
            for part in ("home", "tmp", *self._volumes(name)):
                (folder / name / part).mkdir(parents=True)
            (folder / name / "home/ray_bootstrap_config.yaml").write_text("{}")  # as in the image
            (folder / name / "hosts").write_text(f"127.0.0.1 localhost\n{address} {name}\n")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, *_: object) -> None:
        for name in list(self._running):
            self.kill(name)
        for log in sorted(self.folder.glob("*.log")) if kind else ():
            print(f"--- {log.name}", *log.read_text().splitlines()[-25:], sep="\n", file=sys.stderr)

    def start(self, name: str, **variables: str) -> None:
        service = self.services[name]
        command = self._on(name, [*(service.get("entrypoint") or []), *service["command"]])
        with self._lock, (self.folder / f"{name}.log").open("ab") as log:
            process = self._running[name] = subprocess.Popen(
                command, env=self._environment(name) | variables, stdout=log, stderr=log
            )

        def restart_unless_stopped() -> None:
            process.wait()
            time.sleep(1)
            with self._lock:
                if self._running.get(name) is process:
                    self.start(name, **variables)

        threading.Thread(target=restart_unless_stopped, daemon=True).start()

    def processes(self, name: str) -> list[psutil.Process]:
        return psutil.Process(self._running[name].pid).children(recursive=True)

    def kill(self, name: str) -> None:
        """End all of a host's processes at once, as a power cut does."""
        with self._lock:
            processes, first = self.processes(name), self._running.pop(name)
        first.kill()
        psutil.wait_procs(processes, 10)

    def stop(self, name: str) -> None:
        """Ask the service to end, as `docker compose stop` does."""
        with self._lock:
            service, first = self.processes(name)[1], self._running.pop(name)
        service.terminate()
        first.wait(60)

    def plug(self, name: str, connected: bool) -> None:
        """Its own link stays up, so that what it sends is lost in silence."""
        _run(f"ip link set to-{name} {'master lan' if connected else 'nomaster'}")

    def run(self, name: str, *command: str, **variables: str) -> subprocess.CompletedProcess[str]:
        env = self._environment(name) | variables
        return subprocess.run(self._on(name, [*command]), env=env, capture_output=True, text=True)

    def run_beside(self, name: str, *command: str) -> subprocess.CompletedProcess[str]:
        """Among a running service's own processes, as `docker compose exec` does."""
        within = [
            "nsenter",
            f"--target={self.processes(name)[0].pid}",
            "-m",
            "-u",
            "-n",
            "-p",
            "-w",
        ]
        env = self._environment(name)
        return subprocess.run([*within, *command], env=env, capture_output=True, text=True)

    def healthy(self, name: str) -> bool:
        return self.run(name, *self.services[name]["healthcheck"]["test"][1:]).returncode == 0

    def ready(self) -> bool:
        with suppress(httpx.TransportError):
            return httpx.get(f"{API}/ready").is_success
        return False

    def _volumes(self, name: str) -> list[str]:
        return [volume["target"].lstrip("/") for volume in self.services[name]["volumes"]]

    def _own(self, name: str, text: str) -> str:
        """Each volume is a folder of the host, and the S3 server has a host to itself."""
        for volume in self._volumes(name):
            for before in ("=", " ") if not text.startswith(f"/{volume}") else ("",):
                text = text.replace(f"{before}/{volume}", f"{before}/mnt/{volume}")
        return text

    def _environment(self, name: str) -> dict[str, str]:
        own = self._dot_env | self.services[name]["environment"]
        own = {key: self._own(name, value) for key, value in own.items()}
        own |= {"AWS_ENDPOINT_URL": ENDPOINT} if "AWS_ENDPOINT_URL" in own else {}
        inherited = {key: value for key, value in os.environ.items() if key not in AWS}
        places = {"HOME": "/mnt/home", "TMPDIR": "/mnt/tmp", "AWS_EC2_METADATA_DISABLED": "true"}
        return inherited | own | places

    def _on(self, name: str, command: list[str]) -> list[str]:
        host = ["nsenter", f"--net=/run/netns/{name}", "unshare", "--uts", *NEW_PROCESSES]
        words = [self._own(name, word) for word in command]
        return [*host, "sh", "-c", ENTER + INIT, "init", name, str(self.folder), *words]


def _run(*commands: str) -> None:
    for command in commands:
        subprocess.run(command.split(), check=True)
