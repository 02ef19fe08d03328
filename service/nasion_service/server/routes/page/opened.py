"""An actor's few open recordings, so that scrolling does not read a header again and again."""

import threading
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from nasion.jobs import Request
from nasion.options import Options
from nasion.store import Stored
from nasion_service.server import admission
from nasion_service.server.settings import Settings

KEPT = 2
IDLE_SECONDS = 600
# The options that decide which rows a recording has, and which marks come with its files.
READING = {"montage", "sfreq", "unit", "mask", "exclude", "add_channels"}


class Source(NamedTuple):
    """An upload, and how to read it."""

    upload: Stored
    options: Options
    settings: Settings

    @property
    def folder(self) -> Path:
        return self.upload.local()

    def open(self) -> "Opened":
        # Looking needs no model, and the job's own may no longer be on offer.
        options = self.options.model_copy(update={"model": "kriging", "mode": "repair"})
        request = admission.request_for("reconstruct", self.folder, options, self.settings)
        return Opened(request)


@dataclass
class Opened:
    request: Request
    used_at: float = field(default_factory=time.monotonic)
    segments: dict[str, dict] = field(default_factory=dict)  # their bounds, by workspace


_kept: dict[tuple[Path, str], Opened] = {}


def opened(source: Source) -> Opened:
    key = source.folder, source.options.model_dump_json(include=READING)
    if (found := _kept.get(key)) is None:
        for other, _ in sorted(_kept.copy().items(), key=lambda item: -item[1].used_at)[KEPT - 1 :]:
            _kept.pop(other, None)
        found = _kept[key] = source.open()
        threading.Thread(target=_forget_in_time, args=[key], daemon=True).start()
    found.used_at = time.monotonic()
    return found


def _forget_in_time(key: tuple[Path, str]) -> None:
    """Some formats are read whole, and a deleted upload must not live on in memory."""
    while found := _kept.get(key):
        if not key[0].exists() or time.monotonic() - found.used_at > IDLE_SECONDS:
            _kept.pop(key, None)
        del found
        time.sleep(1)
