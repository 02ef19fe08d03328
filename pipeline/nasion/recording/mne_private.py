"""Every private name of MNE that nasion uses, each with the reason why no public call will do.

tests/recording/test_mne_private.py fails when MNE changes one, and pyproject.toml caps MNE.
"""

from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from copy import copy, deepcopy
from itertools import pairwise
from pathlib import Path
from typing import IO, Any, NamedTuple, TypeVar

import mne
import numpy as np
from mne._fiff.open import _get_next_fname, fiff_open
from mne._fiff.tree import dir_tree_find
from mne.io.constants import FIFF

Inst = TypeVar("Inst", mne.io.BaseRaw, mne.BaseEpochs)


def loaded_samples(inst: Inst) -> np.ndarray:
    """A loaded recording's own array. A Raw's `get_data` copies it."""
    return inst._data


def is_complex(inst: Inst) -> bool:
    """Without reading a sample."""
    return np.issubdtype(inst._data.dtype if inst.preload else inst._dtype, np.complexfloating)


def read_stretch(
    raw: mne.io.BaseRaw, out: np.ndarray, picks: np.ndarray, start: int, stop: int
) -> None:
    """From the file into `out`. `get_data` copies, and builds the whole recording's time axis."""
    is_fif = type(raw) is mne.io.Raw
    if not (all(all(x["ent"]) for x in raw._raw_extras) if is_fif else type(raw) is LazyRaw):
        out[:] = 0  # MNE leaves acquisition skips unwritten
    raw._read_segment(start, stop, picks, data_buffer=out)


def event_rate(epochs: mne.BaseEpochs) -> float:
    """The rate at which `events` counts samples, which resampling the epochs leaves as it was."""
    return epochs._raw_sfreq


def reader_state(raw: mne.io.BaseRaw) -> list[dict[str, Any]]:
    """What the reader knows of each file, such as its layout. Every copy of the Raw keeps it."""
    return raw._raw_extras


def reads_as_stored(raw: mne.io.BaseRaw) -> bool:
    """Whether a lazy Raw gives the stored numbers times `cal`, unprojected and uncompensated."""
    cals = [channel["cal"] for channel in raw.info["chs"]]
    return raw._projector is None and raw._comp is None and np.array_equal(raw._cals, cals)


class Buffer(NamedTuple):
    position: int  # of its tag in the file
    start: int  # samples, from the recording's first
    stop: int


def float_buffers(raw: mne.io.BaseRaw) -> list[Buffer]:
    """Where a lazy Raw's samples lie, if it is all of one FIF of float32 with no skips."""
    if type(raw) is not mne.io.Raw or raw.preload or len(raw._raw_extras) > 1:
        return []
    tags, bounds = raw._raw_extras[0]["ent"], raw._raw_extras[0]["bounds"] - raw.first_samp
    whole = (bounds[0], bounds[-1]) == (0, raw.n_times)
    whole &= np.array_equal(raw._read_picks[0], range(raw._raw_extras[0]["orig_nchan"]))
    if not whole or not all(tag and tag.type == FIFF.FIFFT_FLOAT for tag in tags):
        return []
    return [
        Buffer(tag.pos, *ends) for tag, ends in zip(tags, pairwise(bounds.tolist()), strict=True)
    ]


def put_annotations(inst: Inst, annotations: mne.Annotations | None) -> None:
    """As they are. `set_annotations` crops and shifts them, and checks each one in a loop."""
    inst._annotations = annotations


def copy_annotations(annotations: Any, *, for_user: bool = False) -> Any:
    """`copy` takes ten times as long, as it walks through every annotation's empty `extras`.

    Unless they are for the user, who may fill them, those that are empty are all one object.
    """
    if type(annotations) is not mne.Annotations:
        return deepcopy(annotations)
    out = copy(annotations)
    for name in ("_onset", "_duration", "_description", "_ch_names"):
        setattr(out, name, getattr(out, name).copy())
    out._extras = copy(annotations._extras)
    extras = getattr(out._extras, "data", out._extras)  # a plain list, once it has been sorted
    empty = type(extras[0])() if extras else None
    for index, fields in enumerate(extras):
        extras[index] = fields.copy() if fields else type(fields)() if for_user else empty
    return out


def copy_of(inst: Inst) -> Inst:
    """As `copy`, with its annotations copied quickly."""
    return deepcopy(inst, {id(inst.annotations): copy_annotations(inst.annotations, for_user=True)})


def unlocked(info: mne.Info) -> AbstractContextManager[None]:
    """For `dig` and `chs`. `set_montage` rewrites all points, and `add_channels` must load."""
    return info._unlock(update_redundant=True)


def with_samples(source: Inst, info: mne.Info, data: np.ndarray) -> Inst:
    """A loaded recording with other samples, and maybe further channels after its own.

    Its annotations are the source's own. `copy` would hold the samples twice more, and a new
    RawArray or EpochsArray would lose the source's class, file names, drop log and the like.
    """
    shell = copy(source)
    shell._data = np.zeros((*data.shape[:-2], 0, 0))
    shell._init_kwargs = None  # a RawArray keeps its samples there too
    out = deepcopy(shell, {id(source.annotations): source.annotations})
    out.info, out._data = info, data
    if n_added := info["nchan"] - source.info["nchan"]:
        out._projector = None
        if isinstance(out, mne.BaseEpochs):
            out.picks = np.arange(info["nchan"])
        else:
            out._cals = np.append(out._cals, np.ones(n_added))
            out._read_picks = [np.arange(info["nchan"]) for _ in out._read_picks]
    return out


#: Called with `out` [picks, samples], the picks and the first sample, it puts volts into `out`.
Reader = Callable[[np.ndarray, np.ndarray, int], None]


class LazyRaw(mne.io.BaseRaw):
    """A Raw whose samples come from a `Reader`. MNE's hooks for a new format are private.

    `path` is the file that is being read, which MNE then refuses to save over.
    """

    def __init__(
        self, info: mne.Info, reader: Reader, n_times: int, path: Path | None, first_samp: int = 0
    ) -> None:
        super().__init__(
            info,
            first_samps=[first_samp],
            last_samps=[first_samp + n_times - 1],
            filenames=[path],
            raw_extras=[{"reader": reader, "first_samp": first_samp}],
        )
        self._cals = np.ones(info["nchan"])  # the reader gives volts

    def _read_segment_file(
        self, data: np.ndarray, idx: Any, fi: int, start: int, stop: int, cals: Any, mult: Any
    ) -> None:
        state = self._raw_extras[fi]  # MNE calls this on a stand-in that has nothing else
        picks = np.arange(state["orig_nchan"])[idx]
        block = data if mult is None else np.empty((len(picks), stop - start))
        state["reader"](block, picks, int(start - state["first_samp"]))
        if mult is not None:  # a projector or a compensation
            data[:] = mult @ block


def take_after(raw: LazyRaw, source: mne.io.BaseRaw) -> LazyRaw:
    """Give another view of a file its annotations, its units, and what we keep with its reader."""
    raw._raw_extras[0] |= {k: x for k, x in source._raw_extras[0].items() if k.startswith("nasion")}
    raw._annotations = copy_annotations(source.annotations)
    raw._orig_units, raw.buffer_size_sec = dict(source._orig_units), source.buffer_size_sec
    return raw


def stated_units(inst: Inst) -> dict[str, str]:
    """Each channel's unit as its file gave it, or "n/a" for one that MNE does not know."""
    return getattr(inst, "_orig_units", None) or {}


def put_units(raw: mne.io.BaseRaw, units: dict[str, str]) -> None:
    from mne._fiff.utils import _check_orig_units

    raw._orig_units = _check_orig_units(units)


def read_as_stored(inst: Inst, picks: np.ndarray, cal: float) -> None:
    """Undo the factor by which a reader scales these channels' float32 samples."""
    for pick in picks:
        inst.info["chs"][pick]["cal"] = 1.0
        if inst.preload:
            inst._data[..., pick, :] = (inst._data[..., pick, :] / cal).astype(np.float32)
        if isinstance(inst, mne.io.BaseRaw):
            inst._cals[pick] = 1.0


def rescale(raw: mne.io.BaseRaw, picks: np.ndarray, factor: float) -> None:
    """Change what a lazy Raw reads. MNE's own `rescale` must load it."""
    raw._cals[picks] *= factor
    for pick in picks:
        raw.info["chs"][pick]["cal"] *= factor


def edf_header(path: Path) -> tuple[mne.Info, dict[str, Any]]:
    """An EDF's or BDF's info and layout. The public reader loads all annotation signals."""
    from mne.io.edf.edf import FileType, _get_info

    kind = FileType.BDF if path.suffix.lower() == ".bdf" else FileType.EDF
    return _get_info(path, "auto", None, None, (), False, kind)[:2]


def fif_outline(file: IO[bytes], path: Path, blocks: Iterable[int]) -> tuple[set[int], Path | None]:
    """Which of `blocks` a FIF holds, and its next part. The public readers would open that part."""
    _, tree, _ = fiff_open(file)
    held = {block for block in blocks if dir_tree_find(tree, block)}
    return held, _get_next_fname(file, path, tree)


def eeglab_fields(path: Path) -> Any:
    """A .set's EEG structure as MNE will see it, without opening the file that it names."""
    from mne.io.eeglab.eeglab import _check_load_mat

    return _check_load_mat(path, None, preload=True)


def ctf_header(folder: Path) -> dict[str, Any]:
    """A CTF header's fields. The Raw keeps neither its trials nor whether they are averages."""
    from mne.io.ctf.res4 import _read_res4

    return _read_res4(str(folder))


def mef_events(session: Any, start: int) -> tuple[list, list, list, list]:
    """Onsets from `start` (µs), durations, texts and channels. A Raw loses those after a pause."""
    from mne.io.mef._utils import _records_to_annotations

    channels = session.session_md["time_series_channels"]
    return tuple(_records_to_annotations(session, channels, start)[:4])
