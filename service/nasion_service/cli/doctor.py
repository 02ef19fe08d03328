"""`nasion doctor`: what this machine can do, as plain text to paste into a report."""

import os
import shutil
from collections.abc import Iterable
from itertools import chain

from nasion.engine import Finding, findings
from nasion_service.server.settings import MEGABYTE, Settings


def doctor(settings: Settings) -> int:
    here = findings(settings.catalog, settings.precision)
    return 0 if show(chain(here, [_data_folder(settings)])) else 1


def show(found: Iterable[Finding]) -> bool:
    """Print one line for each, and return whether all is well."""
    well = True
    for subject, said, ok in found:
        print(f"{'ok' if ok else 'FAILS':<6}{subject:<10} {said}", flush=True)
        well &= ok
    return well


def _data_folder(settings: Settings) -> Finding:
    folder = settings.data_dir.absolute()
    nearest = next(place for place in (folder, *folder.parents) if place.exists())
    if not (nearest.is_dir() and os.access(nearest, os.W_OK)):
        return Finding("data", f"{settings.data_dir} cannot be written: give --data-dir.", False)
    free = shutil.disk_usage(nearest).free / MEGABYTE
    said = f"{settings.data_dir} has {free / 1000:,.1f} GB free"
    return Finding("data", said, free > settings.min_free_mb)
