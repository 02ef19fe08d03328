"""Named electrode positions in the head frame: MNE's built-in caps, or a user's file."""

import re
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path

import mne
import numpy as np

from nasion.errors import InputError, suggest
from nasion.options import GivenMontage
from nasion.recording import tables
from nasion.recording.formats import fif
from nasion.recording.names import HEAD_RADIUS, Index, fold, listing, site
from nasion.recording.quiet import quiet, refusing

_HEAD_RADII = 0.04, 0.2  # metres: from a newborn's to an adult's, seen from an origin off centre
_OFF_THE_HEAD = 0.3  # metres from the electrodes' median
_LANDMARKS = {
    "nasion": ("nasion", "nas", "nz", "fidnz"),
    "lpa": ("lpa", "fidt9"),
    "rpa": ("rpa", "fidt10"),
}
_STAND_INS = {"cb1": "POO7", "cb2": "POO8"}  # Neuroscan's, where MNE's aliases put them
_BIOSEMI_BY_NAME = ("biosemi16", "biosemi32", "biosemi64")


@dataclass(frozen=True)
class Cap:
    positions: dict[str, np.ndarray]
    landmarks: list[dict]  # MNE's digitised fiducials
    unit: str | None = None  # what the positions were scaled from

    @classmethod
    def from_montage(cls, montage: mne.channels.DigMontage, unit: str | None = None) -> "Cap":
        head = mne.channels.transform_to_head(montage)
        cardinal = mne.io.constants.FIFF.FIFFV_POINT_CARDINAL
        landmarks = [point for point in head.dig if point["kind"] == cardinal]
        return cls(dict(head.get_positions()["ch_pos"]), landmarks, unit)

    @cached_property
    def _index(self) -> Index:
        return Index(self.positions)

    def place(self, names: list[str]) -> dict[str, np.ndarray]:
        found = {name: self._index.matches(name) for name in names}
        for name in names:
            if not found[name] and site(name) in _STAND_INS:
                found[name] = self._index.matches(_STAND_INS[site(name)])
        return {name: self.positions[match[0]] for name, match in found.items() if match}


def is_position(xyz: np.ndarray) -> bool:
    return bool(np.isfinite(xyz).all() and xyz.any())


def to_metres(points: np.ndarray) -> tuple[float, str | None]:
    """The factor that makes a head of these points, and the unit that they were in."""
    radius = float(np.median(np.linalg.norm(points, axis=1)))
    for factor, unit in ((1.0, None), (1e-2, "in centimetres"), (1e-3, "in millimetres")):
        if _HEAD_RADII[0] <= radius * factor <= _HEAD_RADII[1]:
            return factor, unit
    return HEAD_RADIUS / radius, f"on a sphere of radius {radius:.3g}"


def built_in_name(name: str) -> str | None:
    known = {fold(known): known for known in mne.channels.get_builtin_montages()}
    # MNE's earlier names of its templates.
    return known.get(fold(name).replace("standard_", "colin27_"))


@cache
def built_in(name: str) -> Cap:
    with quiet():
        return Cap.from_montage(mne.channels.make_standard_montage(name))


def built_in_for(name: str, channels: list[str]) -> Cap:
    """MNE names BioSemi's small caps by site; the amplifier writes A1 to B32, in that order."""
    cap = built_in(name)
    if name not in _BIOSEMI_BY_NAME or "a3" not in map(site, channels):
        return cap
    labels = (f"{'AB'[k // 32]}{k % 32 + 1}" for k in range(len(cap.positions)))
    return Cap(dict(zip(labels, cap.positions.values(), strict=True)), cap.landmarks)


def candidates(channels: list[str]) -> list[str]:
    """The built-in caps that place most of these channels, smallest first."""
    caps = {name: built_in_for(name, channels) for name in mne.channels.get_builtin_montages()}
    placed = {name: len(cap.place(channels)) for name, cap in caps.items()}
    enough = max(0.9 * max(placed.values()), len(channels) / 2)
    fitting = [name for name in caps if placed[name] >= enough]
    return sorted(fitting, key=lambda name: len(caps[name].positions))


def load(montage: str | GivenMontage, path: Path | None, channels: list[str]) -> Cap:
    """The cap that the `montage` option names; `path` is the file of that name, if any."""
    if isinstance(montage, GivenMontage):
        with refusing("The montage cannot be used", "Check that it has EEG positions."):
            return _from_montage(montage.positions)
    if name := built_in_name(montage):
        return built_in_for(name, channels)
    if path is None:
        hint = suggest(Path(montage).name, mne.channels.get_builtin_montages())
        raise InputError(
            f"montage: {montage!r:.200} is neither one of MNE's built-in montages nor a positions "
            f"file that came with the recording.{hint}"
        )
    with refusing(f"{path.name} cannot be read as positions", "Give a table of name, x, y, z."):
        return _read(path)


def _read(path: Path) -> Cap:
    suffix = path.suffix.lower()
    if suffix in (".csv", ".tsv") or (suffix == ".txt" and not _holds_angles(path)):
        return _from_points(_read_table(path))
    if suffix == ".fif":
        fif.inspect(path)
        return Cap.from_montage(mne.channels.read_dig_fif(path))
    if suffix in (".xlsx", ".xls", ".ods"):
        raise InputError(f"{path.name} is a workbook. Save its sheet as 'CSV UTF-8'.")
    if suffix == ".bvct":
        return Cap.from_montage(mne.channels.read_dig_captrak(path))
    measured = suffix in (".sfp", ".elc")
    montage = mne.channels.read_custom_montage(path, head_size=None if measured else HEAD_RADIUS)
    return _from_montage(montage)


def _from_montage(montage: mne.channels.DigMontage) -> Cap:
    read = montage.get_positions()
    landmarks = {name: read[name] for name in _LANDMARKS if read[name] is not None}
    return _from_points({**read["ch_pos"], **landmarks})


def _holds_angles(path: Path) -> bool:
    return "theta" in map(fold, next(tables.rows(path))[1])


def _from_points(points: dict[str, np.ndarray]) -> Cap:
    points = {name: xyz for name, xyz in points.items() if is_position(xyz)}
    factor, unit = to_metres(np.array(list(points.values())))
    points = {name: xyz * factor for name, xyz in points.items()}
    centre = np.median(list(points.values()), axis=0)
    if far := [n for n, xyz in points.items() if np.linalg.norm(xyz - centre) > _OFF_THE_HEAD]:
        raise InputError(
            f"montage: {listing(far)} would lie far off the head. Check the unit and the decimal "
            "mark of those positions."
        )
    landmarks = {
        landmark: points.pop(name)
        for landmark, spellings in _LANDMARKS.items()
        for name in list(points)
        if fold(name) in spellings
    }
    if len(landmarks) < len(_LANDMARKS):
        return Cap.from_montage(mne.channels.make_dig_montage(points, coord_frame="head"), unit)
    return Cap.from_montage(mne.channels.make_dig_montage(points, **landmarks), unit)


def _read_table(path: Path) -> dict[str, np.ndarray]:
    lines = list(tables.rows(path))
    used = sorted({k for _, cells in lines for k, cell in enumerate(cells) if cell})
    lines = [(line, [cells[k] for k in used if k < len(cells)]) for line, cells in lines]
    columns, width = [0, 1, 2, 3], 4
    for at, (_, cells) in enumerate(lines):
        heads = [re.split(r"[(\[_]", fold(cell))[0] for cell in cells]
        if len(missing := [axis for axis in "xyz" if axis not in heads]) == 1:
            raise InputError(f"{path.name} has no column {missing[0]}. Give name, x, y and z.")
        if not missing:
            below = lines[at + 1 :]
            axes = [heads.index(axis) for axis in "xyz"]
            others = [k for k in range(len(heads)) if k not in axes]
            named = [k for k in others if heads[k] in ("name", "label", "labels")]
            filled = {k for _, row in below for k, cell in enumerate(row) if cell}
            if empty := [heads[k] for k in axes if filled and k not in filled]:
                raise InputError(f"In {path.name}, the column {empty[0]} is empty. Fill it in.")
            others = [k for k in others if k in filled]
            if below and not others:
                raise InputError(f"{path.name} has no column name. Add the electrodes' names.")
            columns, width, lines = [(named or others or [0])[0], *axes], len(heads), below
            break
    points: dict[str, np.ndarray] = {}
    numbers = tables.Numbers(path.name)
    for line, cells in lines:
        if len(cells) <= max(columns) or any(cells[width:]):
            raise InputError(
                f"Line {line} of {path.name} is not a name and three numbers. Give columns headed "
                "name, x, y, z; with decimal commas, separate them by semicolons."
            )
        name, *texts = (cells[column] for column in columns)
        if name in points and is_position(points[name]):
            raise InputError(f"{path.name} places {name!r} twice. Keep one of the two lines.")
        points[name] = np.array(numbers.parse(line, texts))
    if not any(map(is_position, points.values())):
        raise InputError(f"{path.name} holds no positions. Give columns headed name, x, y, z.")
    return points
