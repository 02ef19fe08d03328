"""`nasion doctor`: what this machine or a server can do, as plain text to paste into a report."""

import os
import shutil
from collections.abc import Iterable
from itertools import chain

from nasion.limits import MEGABYTE
from nasion.store import BucketStore
from nasion.wording import count
from nasion_service.client import Client
from nasion_service.server.settings import Settings

Line = tuple[str, str, bool]  # its subject, what was found, and whether that is well


def doctor(settings: Settings) -> int:
    from nasion.doctor import examine  # loads torch, which asking a server does not need
    from nasion_service.server.folder import describe_bucket

    buckets = [BucketStore(settings.store)] if settings.store else []
    here = examine(settings.catalog.sources, settings.precision)
    store = (("store", *describe_bucket(bucket)) for bucket in buckets)
    return 0 if show(chain(here, [_data_folder(settings)], store)) else 1


def doctor_of_server(url: str) -> int:
    """Nodes go by their ids, since a report need not name anyone's hosts."""
    print("Examining each node. With weights, that can take minutes.", flush=True)
    with Client(url) as client:
        nodes = client.nodes(examine=True)
    well = True
    for node in nodes:
        has = {"CPU": node["cpus"], "GPU": node["gpus"], "CPU actor": node["cpu_actors"]}
        role = ", the server's" if node["is_server"] else ""
        print(f"\nNode {node['id'][:8]}{role}: {', '.join(count(n, x) for x, n in has.items())}")
        well &= show((x["subject"], x["said"], x["ok"]) for x in node["findings"])
    return 0 if well else 1


def show(found: Iterable[Line]) -> bool:
    """Print one line for each, and return whether all is well."""
    well = True
    for subject, said, ok in found:
        print(f"{'ok' if ok else 'FAILS':<6}{subject:<10} {said}", flush=True)
        well &= ok
    return well


def _data_folder(settings: Settings) -> Line:
    folder = settings.data_dir.absolute()
    nearest = next(place for place in (folder, *folder.parents) if place.exists())
    if not (nearest.is_dir() and os.access(nearest, os.W_OK)):
        return "data", f"{settings.data_dir} cannot be written: give --data-dir.", False
    free = shutil.disk_usage(nearest).free / MEGABYTE
    said = f"{settings.data_dir} has {free / 1000:,.1f} GB free"
    return "data", said, free > settings.min_free_mb
