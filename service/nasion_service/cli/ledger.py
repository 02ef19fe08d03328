"""What a folder of outputs remembers, so that a second run can skip what is done."""

import hashlib
import json
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from nasion.api import Source
from nasion.files import replacing
from nasion.recording import recording_files


def fingerprint(source: Source, request: dict[str, Any]) -> str:
    """Changes when the request does, or any file that it reads."""
    if isinstance(source, str | os.PathLike):
        files, header = recording_files(Path(source)), None
    else:  # a BIDS run, whose marks and positions come from tables beside it
        files = [Path(name) for name in source.filenames if name]
        places = [channel["loc"][:3].tolist() for channel in source.info["chs"]]
        header = source.info["bads"], places, len(source.annotations)
    named = (request.get(option) for option in ("montage", "mask"))
    files += [Path(name) for name in named if name and os.path.isfile(name)]  # noqa: PTH113
    stamps = [(str(file.resolve()), *_stamp(file)) for file in files]
    return _digest(json.dumps([request, stamps, header], sort_keys=True))


def origin(source: Source) -> str:
    """Tells one recording from another of the same name."""
    path = source if isinstance(source, str | os.PathLike) else source.filenames[0]
    return _digest(str(Path(path).resolve()))


@dataclass(frozen=True)
class Ledger:
    output: Path

    def recall(self, target: Path) -> dict[str, Any]:
        """Return the origin, request and summary of `target`, if it is still as it was written."""
        if not (target.exists() and self._entry(target).exists()):
            return {}
        entry: dict[str, Any] = json.loads(self._entry(target).read_text())
        return entry if entry["stamp"] == _stamp(target) else {}

    def record(self, target: Path, **facts: Any) -> None:
        self._entry(target).parent.mkdir(exist_ok=True)
        with replacing(self._entry(target)) as draft:
            draft.write_text(json.dumps({"format": 1, "stamp": _stamp(target), **facts}))

    def _entry(self, target: Path) -> Path:
        return (
            self.output / ".nasion" / f"{_digest(target.relative_to(self.output).as_posix())}.json"
        )


def _stamp(file: Path) -> list[int]:
    return [file.stat().st_size, file.stat().st_mtime_ns]


def _digest(text: str) -> str:
    return hashlib.sha256(os.fsencode(text)).hexdigest()[:32]
