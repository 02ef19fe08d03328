"""`nasion serve`: take the data folder, start or join Ray, and answer HTTP until told to stop."""

import logging
import os
import signal
import socket
from contextlib import ExitStack, closing
from types import FrameType

import uvicorn

from nasion.errors import InputError
from nasion.executors.ray import connect
from nasion.jobs import BEST
from nasion.limits import set_limits
from nasion.options import RepairOptions
from nasion.repair import INTERPOLATORS
from nasion_service.server.folder import DataFolder, open_store
from nasion_service.server.routes import create_app
from nasion_service.server.service import Service
from nasion_service.server.settings import Settings, is_loopback
from nasion_service.server.sources import require_usable
from nasion_service.server.table import JobTable


def serve(settings: Settings) -> None:
    if not settings.token and not is_loopback(settings.host):
        raise InputError(
            f"Recordings are medical data, so listening on {settings.host} needs a token: "
            "set NASION_TOKEN."
        )
    os.umask(0o077)  # whatever the server or its own Ray writes is this user's alone
    set_limits(**settings.limits)
    logging.basicConfig(format="%(asctime)s %(message)s", level=logging.WARNING)
    logging.getLogger("nasion_service").setLevel(logging.INFO)
    folder = DataFolder(settings.data_dir.expanduser().resolve())
    require_usable(settings.source, folder.root, settings.store)
    with ExitStack() as stack:
        stack.enter_context(folder.owned())
        table = stack.enter_context(closing(JobTable(folder.database)))
        if settings.store and not settings.ray_address:  # its actors inherit this
            os.environ.setdefault("NASION_CACHE_DIR", str(folder.root / "cache"))
        folder = open_store(folder.root, settings.store, settings.move_store)
        listener = stack.enter_context(_listen(settings.host, settings.port))
        _check_models(settings)
        print("Joining Ray…" if settings.ray_address else "Starting Ray…", flush=True)
        dashboard = stack.enter_context(
            connect(settings.ray_address, folder.ray_token, settings.dashboard)
        )
        service = stack.enter_context(Service(settings, folder, table, dashboard))
        # No access log: a query can hold channel names.
        config = uvicorn.Config(
            create_app(service), log_config=None, access_log=False, timeout_graceful_shutdown=3
        )
        host, port = listener.getsockname()[:2]
        print(f"nasion:        http://{f'[{host}]' if ':' in host else host}:{port}")
        if service.dashboard:
            hint = "" if settings.ray_address else f"  (its token is in {folder.ray_token})"
            print(f"Ray dashboard: {service.dashboard}{hint}")
        print("Ctrl-C stops it. Unfinished jobs resume at the next start.", flush=True)
        # uvicorn raises the signal again once it has stopped, which would cut the clean-up short.
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda *_: None)
        _Server(config, service).run([listener])


class _Server(uvicorn.Server):
    def __init__(self, config: uvicorn.Config, service: Service) -> None:
        super().__init__(config)
        self._service = service

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        self._service.stopping = True  # so that held replies and streams end now
        super().handle_exit(sig, frame)


def _listen(host: str, port: int) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family, backlog=2048)
    except OSError as error:
        raise InputError(
            f"Cannot listen on {host}:{port} ({error.strerror}): choose another --port or --host."
        ) from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def _check_models(settings: Settings) -> None:
    """A model that cannot be had stops the server now, not its first job."""
    catalog = settings.catalog
    if reserved := {*INTERPOLATORS, BEST} & set(settings.model):
        raise InputError(f"--model: the name {reserved.pop()} is taken. Choose another.")
    catalog.check("reconstruct", RepairOptions(model=settings.default_model))
    for name in {*settings.model, settings.default_model} & set(catalog.sources):
        catalog.find(name)
