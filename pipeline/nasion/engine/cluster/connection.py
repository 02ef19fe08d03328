"""Start Ray or join it. Ray is imported only once its settings are in the environment."""

import json
import os
import secrets
import site
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from nasion import limits
from nasion.engine.cluster.base import Cluster

ALWAYS = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "disabled",
    # Or a thread that calls Ray during shutdown would start a new one, with Ray's defaults.
    "RAY_ENABLE_AUTO_CONNECT": "0",
    # A connection that a node dropped while it was cut off shows only at the next ping. Ray waits
    # five minutes for that, and its servers refuse pings that are under a minute apart.
    "RAY_grpc_client_keepalive_time_ms": "61000",
}
EMBEDDED = {
    # Without this, Ray finds its own address by a route to a public DNS server, and listens on it.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    # The dashboard then shows each call's own log, which names its job.
    "RAY_ENABLE_RECORD_ACTOR_TASK_LOGGING": "1",
    # If the server is killed its Ray never comes back, so Ray's agents need not wait a minute.
    "RAY_gcs_rpc_server_reconnect_timeout_s": "10",
}
HOMES = ("HOME", "USERPROFILE")  # Windows reads the second
REAL_HOMES = "_NASION_REAL_HOMES"


@contextmanager
def connect(address: str | None, token_file: Path, dashboard: bool = True) -> Iterator[Cluster]:
    """Join a cluster, or start one on loopback with a token in `token_file`."""
    os.environ.update(ALWAYS)
    if address is None:
        os.environ.update(EMBEDDED)
    if address is None and "RAY_AUTH_TOKEN" not in os.environ:
        os.environ.setdefault("RAY_AUTH_TOKEN_PATH", str(_with_token(token_file)))
    import ray

    from nasion.engine.cluster.on_ray import RayCluster

    quietly: dict[str, Any] = {"logging_level": "error", "log_to_driver": False}
    with tempfile.TemporaryDirectory(prefix="nasion-ray-") as home:
        try:
            if address is None:
                with private_home(Path(home)):
                    context = ray.init(
                        "local", include_dashboard=dashboard, dashboard_host="127.0.0.1", **quietly
                    )
            else:
                # Only the actors of a Ray that we start inherit our environment.
                variables = {"env_vars": limits.as_variables(limits.current())}
                context = ray.init(address, runtime_env=variables, **quietly)
        except Exception as error:  # Ray raises a bare Exception when it times out
            ray.shutdown()
            raise _not_started(address, error) from None
        try:
            yield RayCluster(f"http://{context.dashboard_url}" if context.dashboard_url else None)
        finally:
            ray.shutdown(wait_for_processes=True)


@contextmanager
def private_home(folder: Path) -> Iterator[None]:
    """Ray asks cloud metadata servers where it runs, unless its home folder holds this file."""
    (folder / "ray_bootstrap_config.yaml").write_text("{}")
    real = {name: os.environ.get(name) for name in (*HOMES, "PYTHONUSERBASE", REAL_HOMES)}
    # Or packages from `pip install --user` would be looked for in the private folder.
    os.environ["PYTHONUSERBASE"] = site.getuserbase()
    os.environ[REAL_HOMES] = json.dumps(real)
    os.environ.update(dict.fromkeys(HOMES, str(folder)))
    try:
        yield
    finally:
        restore_home()


def restore_home() -> None:
    """Actors inherit the private home, and need the real one: AWS's keys may lie there."""
    for name, value in json.loads(os.environ.get(REAL_HOMES, "{}")).items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value


def _not_started(address: str | None, error: Exception) -> ConnectionError:
    said = " ".join(str(error).split()).partition(". ")[0][:200].rstrip(".") or type(error).__name__
    if address:
        return ConnectionError(
            f"Cannot join the Ray cluster at {address} ({said}). Run `ray start` on this machine "
            "first, with the cluster's RAY_AUTH_TOKEN."
        )
    return ConnectionError(
        f"Ray did not start ({said}). On a busy machine it runs out of time: try again, or with "
        "--no-dashboard, which starts faster. Its logs are in ray/session_latest/logs among the "
        "temporary files."
    )


def _with_token(path: Path) -> Path:
    if not path.exists() or not path.stat().st_size:
        path.touch(mode=0o600)
        path.write_text(secrets.token_hex(32))
    return path
