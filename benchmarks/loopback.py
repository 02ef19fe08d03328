"""Run a program in a network that has loopback alone, since LSL and S3 reach out by default."""

import shutil
import subprocess

# Its own network and its own processes, which all end with it.
NEW_PROCESSES = ["--pid", "--fork", "--mount-proc", "--kill-child"]
ISOLATED = ["unshare", "--map-root-user", "--net", *NEW_PROCESSES]
# A shell is process 1, as `init: true` has it in a container.
INIT = 'ip link set lo up && "$@"; exit $?'
ON_LOOPBACK = [*ISOLATED, "sh", "-c", INIT, "init"]


def missing() -> str | None:
    """Why that cannot be done here."""
    if not (shutil.which("unshare") and shutil.which("ip")):
        return "needs unshare and ip"
    failed = subprocess.run([*ON_LOOPBACK, "true"], capture_output=True).returncode
    return "needs Linux namespaces" if failed else None
