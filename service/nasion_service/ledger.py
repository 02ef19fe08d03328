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
    stamps = [(str(file.resolve()), file.stat().st_size, file.stat().st_mtime_ns) for file in files]
    return _digest(json.dumps([request, stamps, header], sort_keys=True))


@dataclass(frozen=True)
class Ledger:
    output: Path

    def recall(self, target: Path, request: str) -> dict[str, Any] | None:
        """Return the summary of `target` if it is there and was made by this very request."""
        if not (target.exists() and self._entry(target).exists()):
            return None
        entry = json.loads(self._entry(target).read_text())
        return entry["summary"] if entry["request"] == request else None

    def record(self, target: Path, request: str, summary: dict[str, Any]) -> None:
        self._entry(target).parent.mkdir(exist_ok=True)
        with replacing(self._entry(target)) as draft:
            draft.write_text(json.dumps({"format": 1, "request": request, "summary": summary}))

    def _entry(self, target: Path) -> Path:
        return (
            self.output / ".nasion" / f"{_digest(target.relative_to(self.output).as_posix())}.json"
        )


def _digest(text: str) -> str:
    return hashlib.sha256(os.fsencode(text)).hexdigest()[:32]
