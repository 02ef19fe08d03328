"""Files of windows as a torch Dataset."""

import copy
import json
import operator
import os
import warnings
from bisect import bisect_right
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from functools import lru_cache
from itertools import accumulate
from numbers import Integral
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa
import torch
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import Dataset, default_collate

from nasion.datasets.latents import decoded
from nasion.datasets.storage import open_arrow, refusing_damage, subject_in
from nasion.datasets.windows import FORMAT, rejects
from nasion.errors import InputError, suggest
from nasion.wording import count
from nasion.zuna.inference import matrices
from nasion.zuna.recipes import SFREQ

NO_LABEL = -100  # what torch's losses ignore
_MATRICES = ("eeg_tokens", "latent", "tok_idx", "chan_pos")
_VECTORS = ("dropped", "valid", "mean", "scale")
_PLAIN = ("n_channels", "tc", "window", "onset", "channels")

Paths = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]
Item = dict[str, Any]
Groups = Iterable[Hashable] | Mapping[Any, Hashable] | Callable[[Path], Hashable]


class EpochDataset(Dataset[Item]):
    """The windows of `preprocess` or `embed` files, memory-mapped. See docs/embeddings.md.

    Parameters
    ----------
    paths : path or iterable of paths
        Arrow files, one per recording. A folder stands for all ``*.arrow`` below it, by name.
    labels : list of str or dict of str to int, optional
        Annotations' descriptions in the order of their classes, or with them. A window's
        ``label`` is the class that covers most of it, or -100 if there is none or the window
        is ``bad``.

    Attributes
    ----------
    paths : list of Path
        The files. An item's ``recording`` is its file's place here.
    """

    def __init__(
        self, paths: Paths, labels: Sequence[str] | Mapping[str, int] | None = None
    ) -> None:
        self._labels = _classes(labels)
        self._hold(_survey(_listed(paths), self._labels or {}))

    def _hold(self, files: list["_File"]) -> None:
        self._files, self.paths = files, [file.path for file in files]
        self._starts = list(accumulate((file.length for file in files), initial=0))

    def __repr__(self) -> str:
        return f"<EpochDataset | {count(len(self), 'window')} in {count(len(self.paths), 'file')}>"

    def __len__(self) -> int:
        return self._starts[-1]

    def __getitem__(self, index: int) -> Item:
        index = range(len(self))[operator.index(index)]
        recording = bisect_right(self._starts, index) - 1
        file = self._files[recording]
        row = decoded(_find_row(file, index - self._starts[recording]))
        names = row.schema.names
        arrays = {name: matrices(row, name)[0] for name in _MATRICES if name in names}
        for name in (name for name in _VECTORS if name in names):
            arrays[name] = row[name].flatten().to_numpy(zero_copy_only=False)
        if "tok_idx" in arrays:
            arrays["tok_idx"] = arrays["tok_idx"].astype(np.int32)
        item: Item = {name: row[name][0].as_py() for name in _PLAIN} | {"recording": recording}
        if file.pooled:
            arrays["mask"] = np.ones(len(arrays["latent"]), bool)
        else:
            real_steps = arrays["valid"].reshape(item["tc"], -1).any(axis=1)
            arrays["mask"] = np.tile(real_steps, item["n_channels"])
        start, stop = item["onset"], item["onset"] + arrays["valid"].sum() / SFREQ
        annotations = row["annotations"][0].as_py()
        named_bad = any(rejects(one["description"]) for one in annotations)  # for files of 0.2.0
        item["bad"] = row["bad"][0].as_py() if "bad" in names else named_bad
        if self._labels is not None:
            label = _label(annotations, start, stop, self._labels)
            item["label"] = NO_LABEL if item["bad"] else label
        # Copies, since the map is read-only and torch has no such tensors.
        return item | {name: torch.from_numpy(values.copy()) for name, values in arrays.items()}

    def split(
        self, fractions: Sequence[float], *, seed: int = 0, groups: Groups | None = None
    ) -> list[Self]:
        """Deal whole subjects into parts, since a model knows a head that it has seen.

        Parameters
        ----------
        fractions : list of float
            Each part's share of the groups. They add up to 1. No part is left empty.
        seed : int
            With the files' names, it decides the split. Their order does not.
        groups : list, dict or callable, optional
            What keeps files together: a value for each of `paths`, a dict by path or file name, or
            a function of a path. Default: the BIDS subject in a file's name or in its folders
            within the dataset, and else the recording.

        Returns
        -------
        parts : list of EpochDataset
        """
        members: dict[Hashable, list[_File]] = {}
        for file, group in sorted(zip(self._files, self._groups(groups), strict=True)):
            members.setdefault(group, []).append(file)
        shares, n_groups = np.ravel(fractions), len(members)
        if not (isinstance(seed, Integral) and 0 <= seed < 2**32):
            raise InputError(f"Give a whole number from 0 to 2**32 - 1 as the seed, not {seed!r}.")
        if shares.dtype.kind not in "if" or (shares <= 0).any() or not np.isclose(shares.sum(), 1):
            raise InputError(f"Give fractions above 0 that add up to 1, not {fractions!r:.80}.")
        if len(shares) > n_groups:
            raise InputError(
                f"{len(shares)} parts need as many recordings of different subjects or groups, not "
                f"{n_groups}. Add some, or give groups=dataset.paths to split by recording."
            )
        sizes = np.ones(len(shares), int)
        for _ in range(n_groups - len(shares)):
            sizes[np.argmax(shares * n_groups - sizes)] += 1
        # RandomState's stream is frozen, so a published split outlives NumPy's releases.
        files, order = list(members.values()), np.random.RandomState(seed).permutation(n_groups)
        parts = [copy.copy(self) for _ in sizes]
        for part, chosen in zip(parts, np.split(order, sizes.cumsum()[:-1]), strict=True):
            part._hold(sorted(file for number in chosen for file in files[number]))
        return parts

    def _groups(self, groups: Groups | None) -> list[Hashable]:
        if groups is None:
            return [file.subject or file.path for file in self._files]
        if callable(groups):
            return list(map(groups, self.paths))
        if isinstance(groups, Mapping):
            known = {os.fspath(key): group for key, group in groups.items()}
            known |= {str(Path(key).absolute()): group for key, group in known.items()}
            found = [known.get(str(path), known.get(path.name)) for path in self.paths]
        else:
            found = [] if isinstance(groups, str) else list(groups)
        if len(found) != len(self.paths) or any(group is None for group in found):
            raise InputError(f"Give groups with a value for each of the {len(self.paths)} paths.")
        return [x.item() if isinstance(x, torch.Tensor) else x for x in found]

    @staticmethod
    def collate(items: Sequence[Item], *, padded: bool = False) -> Item:
        """Join items of any montages and lengths: a DataLoader's ``collate_fn``.

        Parameters
        ----------
        items : list of dict
        padded : bool
            Stack the tensors with zeros after the shorter ones, where ``mask`` is False. By
            default they are packed end to end, as ``network.encode`` takes them.

        Returns
        -------
        batch : dict
            The items' keys, and ``lengths``: each window's rows of ``eeg_tokens`` or ``latent``.
        """
        batch: Item = {"lengths": torch.tensor([len(item["mask"]) for item in items])}
        for name, first in items[0].items():
            values = [item[name] for item in items]
            if isinstance(first, torch.Tensor) and first.ndim:
                batch[name] = pad_sequence(values, True) if padded else torch.cat(values)
            else:
                batch[name] = values if isinstance(first, list) else default_collate(values)
        return batch


class _File(NamedTuple):
    path: Path
    stamp: tuple[int, int, int]
    length: int
    pooled: bool
    subject: str | None


def _listed(paths: Paths) -> list[tuple[Path, str | None]]:
    """Return each file with its subject."""
    if isinstance(paths, pa.RecordBatchReader | pa.Table):
        raise InputError("A dataset reads files: save these windows with nasion.write_windows.")
    found = []
    for given in [paths] if isinstance(paths, str | os.PathLike) else paths:
        path = Path(given).expanduser().absolute()
        # A leading dot is a system's own file, such as macOS's ._name.
        inside = sorted(path.rglob("[!.]*.arrow")) if path.is_dir() else [path]
        if not inside:
            raise InputError(f"There is no .arrow file in {path}. Run preprocess or embed first.")
        found += [(x, subject_in(x.name) or subject_in(os.path.relpath(x, path))) for x in inside]
    if not found:
        raise InputError("A dataset needs files: give those of preprocess or embed, or a folder.")
    [(path, times)] = Counter(path.resolve() for path, _ in found).most_common(1)
    if times > 1:
        raise InputError(f"{path.name} is given twice, which would leak in a split. Give it once.")
    return found


def _survey(paths: list[tuple[Path, str | None]], labels: Mapping[str, int]) -> list[_File]:
    """Check that the files belong together, from their metadata alone."""
    files: list[_File] = []
    seen: set[str] = set()
    complete, first = True, None
    for path, subject in paths:
        reader = open_arrow(path)
        metadata = reader.schema.metadata
        facts = {
            "format": metadata[FORMAT].decode(),
            "recipe": json.loads(metadata[b"recipe"]),
            "pool": json.loads(metadata.get(b"pool", b'"token"')),
            "weights": json.loads(metadata[b"summary"])["weights_sha256"],
        }
        first = first or facts
        if name := next((name for name in facts if facts[name] != first[name]), None):
            raise InputError(
                f"{files[0].path.name} and {path.name} differ in {name} ({first[name]:.12} and "
                f"{facts[name]:.12}). Make all files of a dataset with one model and one pool."
            )
        length = json.loads(metadata[b"info"])["n_epochs"]
        files.append(_File(path, _stamp(path), length, facts["pool"] != "token", subject))
        descriptions = json.loads(metadata[b"descriptions"])
        complete &= descriptions is not None
        seen.update(descriptions or ())
    for name in labels if complete else ():
        if name not in seen:
            warnings.warn(f"No annotation is named {name!r}.{suggest(name, seen)}", stacklevel=3)
    return files


def _stamp(path: Path) -> tuple[int, int, int]:
    status = path.stat()
    return status.st_ino, status.st_size, status.st_mtime_ns


def _find_row(file: _File, window: int) -> pa.RecordBatch:
    """Search the batches by their first window, so that no index has to be built."""
    with refusing_damage(file.path):
        if _stamp(file.path) != file.stamp:
            raise InputError(f"{file.path.name} has changed: open the dataset again.")
        reader = _mapped(file)

        def first_window(number: int) -> int:
            return min(reader.get_batch(number)["window"][:1].to_pylist(), default=0)

        numbers = range(reader.num_record_batches)
        if after := bisect_right(numbers, window, key=first_window):
            row = reader.get_batch(after - 1).slice(window - first_window(after - 1), 1)
            row.validate(full=True)
            if row["window"].to_pylist() == [window]:
                return row
    raise InputError(
        f"Rows of {file.path.name} were removed or reordered. Give the file as it was written, "
        "and choose windows with torch's Subset."
    )


@lru_cache(256)
def _mapped(file: _File) -> pa.ipc.RecordBatchFileReader:
    """Kept outside the dataset, so that it pickles small for a DataLoader's workers."""
    return open_arrow(file.path)


def _classes(labels: Sequence[str] | Mapping[str, int] | None) -> dict[str, int] | None:
    if labels is None:
        return None
    if isinstance(labels, list | tuple | np.ndarray):
        labels = {name: number for number, name in enumerate(labels)}
    if isinstance(labels, Mapping) and all(
        isinstance(name, str) and isinstance(number, Integral) for name, number in labels.items()
    ):
        return {name: int(number) for name, number in labels.items()}
    raise InputError(
        f"Give labels as descriptions, such as ['W', 'N1'] or {{'W': 0, 'N1': 1}}, "
        f"not {labels!r:.80}."
    )


def _label(annotations: list[Item], start: float, stop: float, labels: Mapping[str, int]) -> int:
    """Among equals, such as events without a duration, the earliest wins."""
    cover: dict[int, float] = {}
    for one in sorted(annotations, key=lambda one: one["onset"]):
        if (label := labels.get(one["description"])) is not None:
            seconds = min(stop, one["onset"] + one["duration"]) - max(start, one["onset"])
            cover[label] = cover.get(label, 0) + seconds
    return max(cover, key=lambda label: round(cover[label], 6), default=NO_LABEL)
