"""Copy a BrainVision recording, and change only what a repair did."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from nasion.recording.formats.brainvision.markers import Marker, with_lines, with_markers
from nasion.recording.formats.patching.matrix import copy_samples
from nasion.recording.formats.patching.patch import Original, Patch, Remarks
from nasion.recording.formats.patching.scales import (
    Scale,
    range_remarks,
    ranges_to_change,
    scale_of,
)
from nasion.recording.formats.patching.text import Layout, copy_lines

_HEADROOM = 1.0001  # so that a resolution of six digits still holds the extremes


@dataclass(eq=False, kw_only=True)
class OriginalBrainVision(Original):
    header: Path
    data: Path
    markers: Path | None
    resolutions: list[float]  # in each channel's unit
    gains: list[float]  # volts of that unit
    storage: np.dtype | Layout  # of binary samples, or of text
    multiplexed: bool

    def remarks(self, patch: Patch) -> Remarks:
        return range_remarks(patch, self._scales({}), self._scales(self._new_resolutions(patch)))

    def write(self, patch: Patch, path: Path) -> None:
        resolutions = self._new_resolutions(patch)
        data, markers = path.with_suffix(".eeg"), path.with_suffix(".vmrk")
        if isinstance(self.storage, Layout):
            copy_lines(self.data, data, patch, self.storage)
        else:
            scales = self._scales({}), self._scales(resolutions)
            copy_samples(self.data, data, patch, self.storage, *scales, self.multiplexed)

        header = _renamed(self.header, DataFile=data.name, MarkerFile=markers.name)
        for channel, resolution in resolutions.items():
            field = rf"(?is)(\[Channel Infos\].*?\nCh{channel + 1} *=[^,\n]*,[^,\n]*,)[^,\r\n]*"
            header = re.sub(
                field, rf"\g<1>{np.format_float_positional(resolution)}", header, count=1
            )
        # The note goes with our markers if there are any, so that only one file gains lines.
        marked = bool(self.markers and patch.added)
        if patch.note and not marked:
            section = [] if "[Comment]" in header else ["[Comment]"]
            header = with_lines(header, len(header), ["", *section, patch.note])
        path.write_bytes(header.encode("latin-1"))
        if self.markers:
            text = _renamed(self.markers, DataFile=data.name)
            text = with_markers(text, _markers(patch), patch.note) if marked else text
            markers.write_bytes(text.encode("latin-1"))

    def _scales(self, resolutions: dict[int, float]) -> list[Scale]:
        dtype = np.dtype(float) if isinstance(self.storage, Layout) else self.storage
        own = enumerate(zip(self.resolutions, self.gains, strict=True))
        return [scale_of(dtype, resolutions.get(k, step) * gain) for k, (step, gain) in own]

    def _new_resolutions(self, patch: Patch) -> dict[int, float]:
        if isinstance(self.storage, Layout) or self.storage.kind == "f":
            return {}
        old, new = self._scales({}), {}
        for channel, extremes in ranges_to_change(patch, old).items():
            step = _HEADROOM * max(map(abs, extremes)) / old[channel].most
            # Without an offset, a channel far from zero may gain nothing.
            if step and (step < abs(old[channel].step) or not old[channel].holds(extremes)):
                new[channel] = float(f"{step / self.gains[channel]:.6g}")
        return new


def _renamed(file: Path, **names: str) -> str:
    """The file's bytes as Latin-1, which gives each back, with other files named in it."""
    import ftfy

    content = file.read_bytes()
    encoding = "cp1252" if b"Codepage=ANSI" in content else ftfy.guess_bytes(content)[1]
    text = content.decode("latin-1")
    for key, name in names.items():
        if line := re.search(rf"(?im)^{key} *= *([^\r\n]+)", text):
            spelt = name.encode("utf-8" if encoding.startswith("utf-8") else encoding)
            text = text[: line.start(1)] + spelt.decode("latin-1") + text[line.end(1) :]
    return text


def _markers(patch: Patch) -> Iterator[Marker]:
    numbers = {name: number for number, name in enumerate(patch.names, 1)}
    for start, stop, description, channels in sorted(patch.added):
        kind = "Bad Interval" if description.casefold().startswith("bad") else "Comment"
        for name in channels:
            yield Marker(kind, description, start, stop - start, numbers[name])
