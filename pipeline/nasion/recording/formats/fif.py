"""FIF: check a file before MNE trusts it, and write one without losing a bit.

A FIF is a row of tags, some of which open and close blocks. MNE writes the measurement info. The
annotations and the samples of a Raw are written here: MNE would round the times of events to
float32, spoil text that is not Latin-1, and leave out samples under BAD_ACQ_SKIP.
"""

import gzip
import json
import math
import re
import shutil
import struct
import unicodedata
from collections.abc import Generator, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from datetime import UTC, datetime
from io import BufferedIOBase
from itertools import chain, count, groupby
from pathlib import Path

import mne
import numpy as np
from mne.io.constants import FIFF

from nasion.errors import InputError
from nasion.recording import mne_private
from nasion.recording.formats.copies import Copies
from nasion.recording.formats.format import Format, SourceFile
from nasion.recording.formats.links import averaged, follow, truncated
from nasion.recording.names import listing
from nasion.recording.quiet import quiet
from nasion.recording.samples import BLOCK_SAMPLES, RepairReader, read_into
from nasion.recording.timeline import Inst

TAG = struct.Struct(">iIii")  # kind, type, size in bytes, and where the next tag lies
_FIRST_TAG = struct.pack(">iIi", FIFF.FIFF_FILE_ID, FIFF.FIFFT_ID_STRUCT, 20)
_BLOCKS = {
    FIFF.FIFFB_MNE_EPOCHS: "epochs",
    FIFF.FIFFB_RAW_DATA: "raw",
    FIFF.FIFFB_CONTINUOUS_DATA: "raw",
    FIFF.FIFFB_IAS_RAW_DATA: "raw",
    FIFF.FIFFB_EVOKED: "evoked",
}
_DROPPED_DATE = "Measurement date, which FIF cannot hold: "
_TRUE_NAMES = "Channel names, which FIF cannot hold: "
# A date is stored as 32 bits of seconds since 1970.
_DATES = datetime.fromtimestamp(1 - 2**31, UTC), datetime.fromtimestamp(2**31 - 1, UTC)
_SINGLE, _DOUBLE = np.dtype(">f4"), np.dtype(">f8")
_LARGEST_PART_BYTES = 2**31 - 2**20  # a position has 31 bits, and the closing tags need room
_LONGEST_BUFFER_SECONDS = 10  # as MNE's default, since a reader takes whole buffers
_GZIP_LEVEL = 2  # as MNE's
# FIF's text is Latin-1, and any other character is written by its number, as in "&#21457;". MNE
# reads such a text back only if one of the numbers in it has six digits.
_SHORT_NUMBER = re.compile(rb"&#(\d{1,5});")
_NEEDS_NUMBERS = re.compile(r"[^\0-\xff]|&#[0-9a-fA-F]{6};")


# Reading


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
        raise averaged(path.name)
    if kind == "other":
        raise InputError(f"{path.name} holds no samples. Give a FIF of continuous data or epochs.")
    gzipped = is_gzipped(path)
    if len(parts) == 1 and (gzipped or path.suffix in ("", ".gz")):
        path, gzipped = _plain_copy(path, source.copies), False
    if kind == "epochs":
        return with_true_names(mne.read_epochs(path, proj=False))
    return with_true_names(mne.io.read_raw_fif(path, allow_maxshield="yes", preload=gzipped))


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


# What FIF cannot hold


def header_warnings(inst: Inst) -> list[str]:
    info, warnings = inst.info, []
    if not holds_date(info):
        warnings.append(
            "FIF cannot hold this measurement date (it takes 1902 to 2037), so result.raw and a "
            "FIF output have it only in their description."
        )
    if renamed := ascii_names(info.ch_names):
        changes = listing(f"{old} as {new}" for old, new in renamed.items())
        warnings.append(f"FIF takes ASCII channel names only, so a FIF output has {changes}.")
    if split := [name for name in getattr(inst, "event_id", None) or () if ";" in name]:
        warnings.append(f"FIF takes no ';' in a condition's name, so it has ',': {listing(split)}.")
    return warnings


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


def drop_date(inst: Inst) -> list[str]:
    """Remove a date that FIF cannot hold, and return it as a line for the description."""
    if holds_date(inst.info):
        return []
    line = f"{_DROPPED_DATE}{inst.info['meas_date']}"
    inst.set_meas_date(None)
    return [line]


def dropped_date(info: mne.Info) -> datetime | None:
    """The date that `drop_date` put into the description, for the formats that can hold it."""
    with suppress(ValueError):  # there is none, or someone has edited it
        _, text = (info["description"] or "").rsplit(_DROPPED_DATE, 1)
        return datetime.fromisoformat(text.partition("\n")[0]).replace(tzinfo=UTC)
    return None


def write_to_send(inst: Inst, path: Path) -> None:
    """Write a Raw or Epochs for a server. What FIF cannot hold travels in the description."""
    lines, renamed = [inst.info["description"]], ascii_names(inst.ch_names)
    if renamed:
        lines.append(_TRUE_NAMES + json.dumps({new: old for old, new in renamed.items()}))
    if renamed or not holds_date(inst.info):
        inst = inst.copy().rename_channels(renamed)
        inst.info["description"] = "\n".join(filter(None, [*lines, *drop_date(inst)]))
    with quiet():
        write(inst, path, double=True)


def with_true_names(inst: Inst) -> Inst:
    """Undo the renaming of `write_to_send`, in place."""
    for line in (inst.info["description"] or "").splitlines():
        if line.startswith(_TRUE_NAMES):
            names = json.loads(line.removeprefix(_TRUE_NAMES))
            inst.rename_channels({name: names[name] for name in inst.ch_names if name in names})
    return inst


# Writing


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


def write(inst: Inst, path: Path, *, double: bool = False) -> None:
    """Write in float32 where `apply_changes` found that it loses nothing, else in float64."""
    single = getattr(inst, "orig_format", None) == "single" and not double
    out = inst.copy() if isinstance(inst, mne.BaseEpochs) else None
    info = inst.info.copy() if out is None else out.info
    if not single:
        for channel in info["chs"]:
            channel["cal"] = channel["range"] = 1.0
    if renamed := ascii_names(inst.ch_names):
        mne.rename_channels(info, renamed)
    annotations = _annotations_block(inst.annotations, renamed)
    if out is None:
        _write_raw(inst, info, annotations, _SINGLE if single else _DOUBLE, path)
        return
    mne_private.put_annotations(out, None)
    # MNE joins the names with ';', and could not read the file again.
    out.event_id = {name.replace(";", ","): code for name, code in out.event_id.items()}
    for part in out.save(path, fmt="single" if single else "double"):
        tags = _completed_tags(part, annotations)
        with _create(part) as file:
            file.writelines(tags)


def _write_raw(
    raw: mne.io.BaseRaw, info: mne.Info, annotations: bytes, dtype: np.dtype, path: Path
) -> None:
    """Write as many parts as the samples need. Each but the last names the next."""
    single, first_sample = dtype == _SINGLE, int(raw.first_samp)
    tag_type = FIFF.FIFFT_FLOAT if single else FIFF.FIFFT_DOUBLE
    stem, dot, ending = path.name.rpartition(".fif")
    with closing(_stored_buffers(raw, info, dtype)) as batches, ThreadPoolExecutor(1) as reader:
        batch = next(batches, None)
        for number in count(1):
            # MNE writes all but the samples, into a stand-in that holds just one.
            stand_in = mne.io.RawArray(np.zeros((info["nchan"], 1)), info, first_sample)
            stand_in.save(path, fmt="single" if single else "double")
            tags = _completed_tags(path, annotations)
            at = [TAG.unpack_from(tag)[0] for tag in tags].index(FIFF.FIFF_DATA_BUFFER)
            with _create(path) as file:
                file.writelines(tags[:at])
                while batch:
                    following = reader.submit(next, batches, None)  # while this one is written
                    for buffer in batch:
                        file.write(TAG.pack(FIFF.FIFF_DATA_BUFFER, tag_type, buffer.nbytes, 0))
                        file.write(buffer.view(np.uint8).ravel().data)
                        first_sample += len(buffer)
                    batch = following.result()
                    if batch and file.tell() + sum(x.nbytes for x in batch) > _LARGEST_PART_BYTES:
                        path = path.with_name(f"{stem}-{number}{dot}{ending}")
                        file.write(_next_part_block(path.name, number))
                        break
                file.writelines(tags[at + 1 :])
            if not batch:
                return


def _stored_buffers(
    raw: mne.io.BaseRaw, info: mne.Info, dtype: np.dtype
) -> Generator[list[np.ndarray], None, None]:
    """The numbers to store, which are volts over `cal`, as a few [samples, channels] at a time."""
    cals, picks = np.array([channel["cal"] for channel in info["chs"]]), np.arange(info["nchan"])
    reader, *joined = (part.get("reader") for part in mne_private.reader_state(raw))
    if dtype == _SINGLE and isinstance(reader, RepairReader) and not (joined or raw.preload):
        is_whole = (raw.ch_names, raw.n_times) == (reader.source.ch_names, reader.source.n_times)
        if is_whole and (buffers := mne_private.float_buffers(reader.source)):
            yield from _patched_buffers(reader, buffers, cals)
            return
    step = min(BLOCK_SAMPLES // len(picks), round(_LONGEST_BUFFER_SECONDS * info["sfreq"])) or 1
    for start in range(0, raw.n_times, step):
        volts = np.empty((min(step, raw.n_times - start), len(picks)))
        read_into(volts.T, raw, picks, start, start + len(volts))
        yield [np.divide(volts, cals, out=np.empty(volts.shape, dtype), casting="same_kind")]


def _patched_buffers(
    reader: RepairReader, buffers: list[mne_private.Buffer], cals: np.ndarray
) -> Iterator[list[np.ndarray]]:
    """The input's own float32 buffers with the rebuilt samples put in, which is far quicker."""
    with Path(reader.source.filenames[0]).open("rb") as file:
        for _, grouped in groupby(buffers, lambda one: one.start * len(cals) // BLOCK_SAMPLES):
            group = list(grouped)
            first, last = group[0].start, group[-1].stop
            stored = np.empty((last - first, len(cals)), _SINGLE)
            parts = [stored[one.start - first : one.stop - first] for one in group]
            for one, part in zip(group, parts, strict=True):
                file.seek(one.position + TAG.size)
                file.readinto(part)  # type: ignore[arg-type]
            for channel, start, volts in reader.rebuilt(first, last):
                stored[start - first :][: len(volts), channel] = volts / cals[channel]
            yield parts
    reader(np.empty((1, 1)), np.array([0]), 0)  # which fails if the input has changed


def _create(path: Path) -> BufferedIOBase:
    return gzip.open(path, "wb", _GZIP_LEVEL) if path.suffix == ".gz" else path.open("wb")


def _completed_tags(path: Path, annotations: bytes) -> list[bytes]:
    """The tags of a file that MNE has just written, with readable text and with the annotations."""
    tags, end_of_info = [], _integer_tag(FIFF.FIFF_BLOCK_END, FIFF.FIFFB_MEAS_INFO)
    with open_plain(path) as file:
        while header := file.read(TAG.size):
            kind, tag_type, size, _ = TAG.unpack(header)
            content = file.read(size)
            if tag_type == FIFF.FIFFT_STRING:
                content = _SHORT_NUMBER.sub(lambda match: b"&#%06d;" % int(match[1]), content)
                header = TAG.pack(kind, tag_type, len(content), 0)
            tags.append(header + content)
            if annotations and tags[-1] == end_of_info:
                tags.append(annotations)
    return tags


def _annotations_block(annotations: mne.Annotations | None, renamed: Mapping[str, str]) -> bytes:
    """The tags that MNE reads annotations from, with the times in float64."""
    if not annotations:
        return b""
    texts = [text.replace(":", "{COLON}") for text in annotations.description.tolist()]
    tags = [
        _doubles_tag(FIFF.FIFF_MNE_BASELINE_MIN, annotations.onset),
        _doubles_tag(FIFF.FIFF_MNE_BASELINE_MAX, annotations.onset + annotations.duration),
        _text_tag(FIFF.FIFF_COMMENT, ":".join(texts)),
    ]
    if date := annotations.orig_time:
        stamp = np.array([math.floor(date.timestamp()), date.microsecond])
        tags.append(_doubles_tag(FIFF.FIFF_MEAS_DATE, stamp))
    if any(map(len, annotations.ch_names)):
        names = [[renamed.get(name, name) for name in own] for own in annotations.ch_names]
        tags.append(_text_tag(FIFF.FIFF_MNE_EPOCHS_DROP_LOG, json.dumps(names)))
    if any(annotations.extras):
        tags.append(_text_tag(FIFF.FIFF_FREE_LIST, json.dumps(list(map(dict, annotations.extras)))))
    return _block(FIFF.FIFFB_MNE_ANNOTATIONS, tags)


def _next_part_block(name: str, number: int) -> bytes:
    role = _integer_tag(FIFF.FIFF_REF_ROLE, FIFF.FIFFV_ROLE_NEXT_FILE)
    named = _text_tag(FIFF.FIFF_REF_FILE_NAME, name)
    return _block(FIFF.FIFFB_REF, [role, named, _integer_tag(FIFF.FIFF_REF_FILE_NUM, number)])


def _block(kind: int, tags: list[bytes]) -> bytes:
    start, end = (_integer_tag(edge, kind) for edge in (FIFF.FIFF_BLOCK_START, FIFF.FIFF_BLOCK_END))
    return b"".join([start, *tags, end])


def _integer_tag(kind: int, value: int) -> bytes:
    return _tag(kind, FIFF.FIFFT_INT, struct.pack(">i", value))


def _doubles_tag(kind: int, values: np.ndarray) -> bytes:
    return _tag(kind, FIFF.FIFFT_DOUBLE, values.astype(_DOUBLE).tobytes())


def _text_tag(kind: int, text: str) -> bytes:
    if _NEEDS_NUMBERS.search(text):  # then a plain "&" would be misread, so it gets one too
        text = re.sub(r"[^\0-\xff]|&", lambda match: f"&#{ord(match[0]):06};", text)
    return _tag(kind, FIFF.FIFFT_STRING, text.encode("latin-1"))


def _tag(kind: int, tag_type: int, content: bytes) -> bytes:
    return TAG.pack(kind, tag_type, len(content), 0) + content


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
