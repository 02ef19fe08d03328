"""FIF files: check them before MNE trusts them, and write them without losing a bit."""

import gzip
import json
import shutil
import struct
import unicodedata
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from datetime import UTC, datetime
from functools import partial
from io import BufferedIOBase
from itertools import chain, count
from pathlib import Path

import mne
import numpy as np
from mne.io.constants import FIFF

from nasion.errors import InputError
from nasion.recording import mne_private
from nasion.recording.formats.copies import Copies
from nasion.recording.formats.fif_tags import TAG, copy_repaired
from nasion.recording.formats.format import Format, SourceFile
from nasion.recording.formats.links import follow, truncated
from nasion.recording.lazy import RawRepaired
from nasion.recording.samples import BLOCK_CELLS
from nasion.recording.timeline import Inst, Timeline, is_mark

_FIRST_TAG = struct.pack(">iIi", FIFF.FIFF_FILE_ID, FIFF.FIFFT_ID_STRUCT, 20)
_BLOCKS = {
    FIFF.FIFFB_MNE_EPOCHS: "epochs",
    FIFF.FIFFB_RAW_DATA: "raw",
    FIFF.FIFFB_CONTINUOUS_DATA: "raw",
    FIFF.FIFFB_IAS_RAW_DATA: "raw",
    FIFF.FIFFB_EVOKED: "evoked",
}
_TRUE_NAMES = "Channel names, which FIF cannot hold: "
# A date is stored as 32 bits of seconds since 1970.
_DATES = datetime.fromtimestamp(1 - 2**31, UTC), datetime.fromtimestamp(2**31 - 1, UTC)


def is_gzipped(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(2) == b"\x1f\x8b"


def open_plain(path: Path) -> BufferedIOBase:
    return gzip.open(path) if is_gzipped(path) else path.open("rb")


def is_fif(path: Path) -> bool:
    with open_plain(path) as file:
        return file.read(len(_FIRST_TAG)) == _FIRST_TAG


def inspect(path: Path) -> tuple[str, Path | None]:
    """Whether the file holds "raw", "epochs", "evoked" or "other" data, and its next part."""
    with open_plain(path) as file:
        _require_whole(file, path)
        held, following = mne_private.fif_outline(file, path, _BLOCKS)  # type: ignore[arg-type]
    return next((kind for block, kind in _BLOCKS.items() if block in held), "other"), following


def _kind_and_parts(path: Path) -> tuple[str, list[Path]]:
    kind, following = inspect(path)
    parts = [path]
    while following is not None:
        part = follow(parts[-1], str(following.absolute()))
        if any(map(part.samefile, parts)):
            raise InputError(f"The parts of {path.name} lead in a circle. Save it again.")
        parts.append(part)
        following = inspect(part)[1]
    return kind, parts


def links(path: Path) -> list[str]:
    following = inspect(path)[1]
    if following is None:
        return []
    return [following.name if following.parent == path.parent else str(following)]


def read(source: SourceFile) -> Inst:
    path = source.path
    kind, parts = _kind_and_parts(path)
    if kind == "evoked":
        raise InputError(
            f"{path.name} holds averaged responses. Repair the continuous recording or the epochs, "
            "and average afterwards."
        )
    if kind == "other":
        raise InputError(f"{path.name} holds no samples. Give a FIF of continuous data or epochs.")
    gzipped = is_gzipped(path)
    if len(parts) == 1 and (gzipped or path.suffix in ("", ".gz")):
        path, gzipped = _plain_copy(path, source.copies), False
    if kind == "epochs":
        return with_true_names(mne.read_epochs(path, proj=False))
    return with_true_names(mne.io.read_raw_fif(path, allow_maxshield="yes", preload=gzipped))


def write_to_send(inst: Inst, path: Path) -> None:
    """For a server. What FIF cannot hold travels in the description."""
    lines, renamed = [inst.info["description"]], ascii_names(inst.ch_names)
    if renamed:
        lines.append(_TRUE_NAMES + json.dumps({new: old for old, new in renamed.items()}))
    if renamed or not holds_date(inst.info):
        inst = inst.copy().rename_channels(renamed)
        inst.info["description"] = "\n".join(filter(None, [*lines, *drop_date(inst)]))
    inst.save(path, fmt="double", verbose="error")


def with_true_names(inst: Inst) -> Inst:
    """Undo the renaming of `write_to_send`, in place."""
    for line in (inst.info["description"] or "").splitlines():
        if line.startswith(_TRUE_NAMES):
            names = json.loads(line.removeprefix(_TRUE_NAMES))
            inst.rename_channels({name: names[name] for name in inst.ch_names if name in names})
    return inst


def drop_date(inst: Inst) -> list[str]:
    """Remove a date that FIF cannot hold, and return it as a line for the description."""
    if holds_date(inst.info):
        return []
    line = f"Measurement date, which FIF cannot hold: {inst.info['meas_date']}"
    inst.set_meas_date(None)
    return [line]


def _plain_copy(path: Path, copies: Copies) -> Path:
    name = f"{path.stem}.fif" if path.stem[-4:].lower() != ".fif" else path.stem

    def copy(folder: Path) -> None:
        with open_plain(path) as source, (folder / name).open("wb") as target:
            shutil.copyfileobj(source, target)

    return copies.folder(f"fif-{path.stem}"[:100], copy) / name


def unpacked_sizes(path: Path) -> Iterator[int]:
    if is_gzipped(path):
        with open_plain(path) as file:
            yield from map(len, iter(lambda: file.read(2**20), b""))
    else:
        yield path.stat().st_size


def _require_whole(file: BufferedIOBase, path: Path) -> None:
    """MNE reads a cut file as a shorter recording, and follows a loop of tags for ever."""
    position, depth, seen = 0, 0, set()
    while position not in seen and len(header := file.read(TAG.size)) == TAG.size:
        seen.add(position)
        kind, _, size, following = TAG.unpack(header)
        depth += (kind == FIFF.FIFF_BLOCK_START) - (kind == FIFF.FIFF_BLOCK_END)
        if size < 0:
            break
        if size:
            file.seek(size - 1, 1)
            if not file.read(1):
                break
        position = following or position + TAG.size + size
        if following < 0 or (not following and not file.peek(1)):  # type: ignore[attr-defined]
            if depth == 0:
                return
            break
        file.seek(position)
    raise truncated(path)


def holds_date(info: mne.Info) -> bool:
    return info["meas_date"] is None or _DATES[0] <= info["meas_date"] <= _DATES[1]


def ascii_names(names: list[str]) -> dict[str, str]:
    """Stand-ins for the channel names that FIF cannot hold."""
    renamed, taken = {}, set(names)
    for name in names:
        if not name.isascii():
            plain = unicodedata.normalize("NFKD", name).encode("ascii", "ignore").decode() or "ch"
            numbered = chain([plain], (f"{plain}-{number}" for number in count(1)))
            renamed[name] = next(new for new in numbered if new not in taken)
            taken.add(renamed[name])
    return renamed


def is_single(inst: Inst) -> bool:
    """Whether FIF's float32 times each channel's float32 `cal` gives every sample exactly."""
    cals = np.array([channel["cal"] for channel in inst.info["chs"]])
    if not np.array_equal(cals, cals.astype(np.float32)):
        return False
    if not inst.preload:
        return (
            type(inst) is mne.io.Raw
            and inst.orig_format in ("single", "short")
            and mne_private.reads_as_stored(inst)
        )
    channels = np.moveaxis(mne_private.loaded_samples(inst), -2, 0)
    return all(
        np.array_equal((data / cal).astype(np.float32).astype(float) * cal, data, equal_nan=True)
        for data, cal in zip(channels, cals, strict=True)
    )


class _ReadAhead(RawRepaired, mne_private.BufferSource):
    reading: ThreadPoolExecutor
    ahead: dict[tuple[int, int], Future[np.ndarray]]

    @property
    def times(self) -> np.ndarray:
        # MNE's writer wants the length and the first value, and would build the whole axis.
        return np.broadcast_to(0.0, self.n_times)

    def next_buffer(self, start: int, stop: int, picks: np.ndarray) -> np.ndarray:
        """Read the next buffer while the writer writes this one."""
        ahead = self.ahead.pop((start, stop), None)
        buffer = ahead.result() if ahead else self._read(start, stop, picks)
        if stop < self.n_times:
            following = stop, min(self.n_times, 2 * stop - start)
            self.ahead = {following: self.reading.submit(self._read, *following, picks)}
        return buffer

    def _read(self, start: int, stop: int, picks: np.ndarray) -> np.ndarray:
        # Sample by sample in memory, as in the file: this saves the writer two transpositions.
        buffer = np.empty((stop - start, len(picks))).T
        return self.read_buffer(buffer, picks, start, stop)


def write(inst: Inst, path: Path) -> None:
    """Write in float32 where `apply_changes` found that it loses nothing, else in float64."""
    single = getattr(inst, "orig_format", None) == "single"
    epochs = isinstance(inst, mne.BaseEpochs)
    out = inst.copy() if epochs else _ReadAhead(inst, inst.info.copy())
    if not single:
        for channel in out.info["chs"]:
            channel["cal"] = channel["range"] = 1.0
    if renamed := ascii_names(out.ch_names):
        out.rename_channels(renamed)
    if not epochs:
        _keep_inside(out)
    fmt = "single" if single else "double"
    if epochs:
        out.save(path, fmt=fmt)
        return
    with ThreadPoolExecutor(1) as out.reading:
        out.ahead = {}
        if single and copy_repaired(inst, path, partial(out.save, fmt=fmt, tmax=0)):
            return
        out.save(path, fmt=fmt, buffer_size_sec=(_buffer_size(inst) - 0.5) / inst.info["sfreq"])


def _keep_inside(raw: mne.io.BaseRaw) -> None:
    """Onsets are float32, and MNE drops an event that rounds to just outside the recording."""
    ends = raw.first_time + np.array([0, raw.n_times / raw.info["sfreq"]])
    first, last = ends.astype(np.float32)
    if float(first) < ends[0]:
        first = np.nextafter(first, np.inf)
    if float(last) > ends[1]:
        last = np.nextafter(last, -np.inf)
    raw.annotations.onset[:] = raw.annotations.onset.clip(float(first), float(last))


def _buffer_size(raw: mne.io.BaseRaw) -> int:
    """MNE leaves out skips that fill whole buffers, which changes samples or the length."""
    # 10 s at most, as MNE's default, since a reader takes whole buffers.
    size = max(4, min(BLOCK_CELLS // len(raw.ch_names), round(10 * raw.info["sfreq"])))
    edges = [
        edge
        for one in Timeline(raw).annotated(is_mark)
        if one.description.casefold().startswith("bad_acq_skip")
        for edge in (one.start, one.stop)
        if 0 < edge < raw.n_times
    ]
    # One edge off the grid is enough. MNE may round it a sample either way.
    while edges and any(edge and edge % size == 0 for edge in range(edges[0] - 1, edges[0] + 2)):
        size += 1
    return size


FIF = Format(
    name="fif",
    label="FIF",
    suffixes=(".fif", ".fif.gz"),
    files=lambda path: _kind_and_parts(path)[1],
    read=read,
    links=links,
    unpacked_sizes=unpacked_sizes,
    holds_recording=lambda path: inspect(path)[0] in ("raw", "epochs"),
)
