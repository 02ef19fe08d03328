"""Check a MATLAB file before SciPy or HDF5 trusts it, and read its dataset with MNE."""

import os
import struct
import subprocess
import sys
import zlib
from collections.abc import Iterator, Sized
from functools import lru_cache
from pathlib import Path
from typing import Any

import mne
import numpy as np

from nasion.errors import InputError
from nasion.recording import mne_private
from nasion.recording.formats.eeglab.patching import MICROVOLT, OriginalEeglab
from nasion.recording.formats.format import Format, SourceFile
from nasion.recording.formats.links import follow, outside, truncated
from nasion.recording.formats.patching.patch import Unit
from nasion.recording.names import listing
from nasion.recording.timeline import Inst

_COMPRESSED = 15  # a MAT file's element type
_STEP = 2**14  # deflate expands at most 1032 times, so this inflates to 16 MiB at most
_TRIAL = """
import contextlib, sys, scipy.io
with contextlib.suppress(ImportError, ValueError, OSError):
    import resource
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    resource.setrlimit(resource.RLIMIT_AS, (int(sys.argv[2]),) * 2)
scipy.io.loadmat(sys.argv[1])
"""


def files(path: Path) -> list[Path]:
    return _inspect(path)[1]


def links(path: Path) -> list[str]:
    require_loadable(path)
    data = mne_private.eeglab_fields(path).data
    return [data] if isinstance(data, str) else []


def read(source: SourceFile) -> Inst:
    eeg, (path, *beside) = _inspect(source.path)
    if eeg.trials > 1:
        inst = mne.read_epochs_eeglab(path)
    else:
        inst = mne.io.read_raw_eeglab(path, preload=not beside)
    # MNE takes every channel for microvolts, and so reads the code 5 as 0.000005.
    triggers = mne.pick_types(inst.info, stim=True, exclude=())
    mne_private.read_as_stored(inst, triggers, MICROVOLT)
    kinds = zip(inst.ch_names, inst.get_channel_types(), strict=True)
    source.original = OriginalEeglab(
        endings=[".set"],
        provenance=str(eeg.get("history", "")),
        units={name: Unit("", MICROVOLT) for name, kind in kinds if kind == "misc"},
        particulars=_particulars(eeg),
        path=path.absolute(),
        data=beside[0].absolute() if beside else None,
        is_hdf5=_is_hdf5(path),
        is_epoched=eeg.trials > 1,
        has_ica=_holds(eeg, "icaweights"),
    )
    return inst


def _holds(eeg: Any, name: str) -> bool:
    value = eeg.get(name)
    return value is not None and (len(value) if isinstance(value, Sized) else 1) > 0


def _particulars(eeg: Any) -> list[str]:
    events = eeg.event if isinstance(eeg.get("event"), dict) else {}
    further = [name for name in events if name not in ("type", "latency", "duration", "epoch")]
    held = {
        "the ICA": _holds(eeg, "icaweights"),
        f"the events' fields {listing(further)}": further,
        "the dipoles": _holds(eeg, "dipfit"),
        "the history": _holds(eeg, "history"),
    }
    return [what for what, there in held.items() if there]


def require_loadable(path: Path) -> None:
    """Refuse a MATLAB file that would crash its reader, or lead it to other files."""
    if not _is_hdf5(path):
        status = path.stat()
        if not _loads(path.resolve(), status.st_size, status.st_mtime_ns):
            raise InputError(
                f"{path.name} is damaged, or is no MATLAB file. Copy or save it again."
            )
    else:
        sum(_hdf5_sizes(path))  # refuses links to other files


def _inspect(path: Path) -> tuple[Any, list[Path]]:
    require_loadable(path)
    eeg = mne_private.eeglab_fields(path)
    claimed = eeg.nbchan * eeg.pnts * eeg.trials
    if not isinstance(eeg.data, str):
        if not 0 < claimed <= np.size(eeg.data):
            raise truncated(path)
        return eeg, [path]
    data = follow(path, eeg.data, or_suffix=".fdt")
    if not 0 < 4 * claimed <= data.stat().st_size:
        raise truncated(data)
    return eeg, [path, data]


@lru_cache
def _loads(path: Path, size: int, changed: int) -> bool:
    """Try it in another process: one wrong byte can crash SciPy's reader, and a server with it."""
    # Room for Python and SciPy, and for the objects that a struct array's small fields become.
    memory = 2**31 + 50 * sum(unpacked_sizes(path))
    command = [sys.executable, "-P", "-c", _TRIAL, str(path), str(memory)]
    environment = os.environ | {"OPENBLAS_NUM_THREADS": "1"}
    return not subprocess.run(command, env=environment, capture_output=True).returncode


def unpacked_sizes(path: Path) -> Iterator[int]:
    """Bytes that reading takes, a little at a time, so that the caller can stop at a limit."""
    if _is_hdf5(path):
        yield from _hdf5_sizes(path)
        return
    with path.open("rb") as file:
        order = "<" if file.read(128).endswith(b"IM") else ">"
        while len(tag := file.read(8)) == 8:
            kind, size = struct.unpack(f"{order}II", tag)
            end = file.tell() + size
            if kind == _COMPRESSED:
                inflater = zlib.decompressobj()
                while chunk := file.read(min(_STEP, end - file.tell())):
                    yield len(inflater.decompress(chunk))
            else:
                yield min(size, path.stat().st_size)
            file.seek(end)


def _hdf5_sizes(path: Path) -> Iterator[int]:
    """MATLAB's newer files are HDF5, which can compress, and keep data in any other file."""
    import h5py

    with h5py.File(path) as file:
        waiting: list[Any] = [file["/"]]
        seen = set()
        while waiting:
            if (node := waiting.pop()) in seen:
                continue
            seen.add(node)
            if isinstance(node, h5py.Group):
                if not all(isinstance(node.get(k, getlink=True), h5py.HardLink) for k in node):
                    raise outside(path)
                waiting += node.values()
            elif isinstance(node, h5py.Dataset):
                if node.external or node.is_virtual:
                    raise outside(path)
                yield node.nbytes
                if h5py.check_ref_dtype(node.dtype):
                    waiting += [file[target] for target in np.ravel(node[()]) if target]


def _is_hdf5(path: Path) -> bool:
    import h5py

    return h5py.is_hdf5(path)


EEGLAB = Format(
    name="eeglab",
    label="EEGLAB",
    suffixes=(".set",),
    companions=(".fdt",),
    files=files,
    links=links,
    is_patched=True,
    read=read,
    unpacked_sizes=unpacked_sizes,
)
